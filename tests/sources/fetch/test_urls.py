import base64
import errno
import gzip
import os
import random
import resource
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sources.servers import IR, MODEL, fetch, found, model_files, rules, sha256, tarred
from zoos import LFS_POINTER, W, command, one_op, stored_in, times

from ovaction.errors import SourceError
from ovaction.sources.address import parse_address, redact
from ovaction.sources.fetch import download

ZOO = tarred(model_files("a") | {"noise": random.Random(0).randbytes(50_000)})
OTHER = one_op("Abs").SerializeToString()
OLD, OLDER = "Mon, 01 Jan 2024 00:00:00 GMT", "Sun, 01 Jan 2023 00:00:00 GMT"


def content_of(url):
    (model,) = found(url).values()
    return Path(model.path).read_bytes()


def drop_after(size, content=ZOO):
    return lambda handler: handler.send_file(content, cut=size)


def redirect(url):
    return lambda handler: handler.reply(302, headers={"Location": url})


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


def test_ids_hold_neither_the_address_nor_the_cache(server):
    urls = server.add("/v1/zoo.tar.gz", ZOO), server.add("/v1/my net.onnx", MODEL).replace(" ", "%20")
    assert list(found(urls[0], f"web={urls[1]}?sig=1")) == ["a/model.onnx", "web/my net.onnx"]


def test_url_without_a_suffix_is_judged_by_its_content(server):
    assert list(found(server.add("/tarball", ZOO), server.add("/latest", MODEL))) == ["a/model.onnx", "latest.onnx"]


def test_progress_ends_at_the_size_and_the_hash_is_recorded(server):
    steps = []
    (source,) = fetch(server.add("/zoo.tgz", ZOO) + "?sig=1", progress=lambda *step: steps.append(step))
    assert steps[-1] == (f"{server.url}/zoo.tgz", len(ZOO), len(ZOO))
    assert source.revision == f"sha256:{sha256(ZOO)}"


def test_several_sources_are_downloaded_at_once(server):
    together = threading.Barrier(3, timeout=30)

    def meet(handler):
        together.wait()
        handler.send_file(MODEL)

    server.scripts = {f"/{name}.onnx": [meet] for name in "abc"}
    assert len(found(*(server.url + path for path in server.scripts))) == 3


def test_dropped_connection_is_resumed_where_it_ended_for_as_long_as_it_gets_further(server):
    server.scripts["/zoo.tgz"] = [drop_after(1000)] * 7
    assert list(found(server.add("/zoo.tgz", ZOO) + f"#sha256={sha256(ZOO)}")) == ["a/model.onnx"]
    assert [seen.headers["Range"] for seen in server.requests[1:]] == [f"bytes={n}000-" for n in range(1, 8)]


@pytest.mark.parametrize("has_etag", [True, False])
def test_file_that_changes_during_a_drop_is_never_spliced(server, has_etag):
    if not has_etag:
        server.validators = lambda _: {}
    server.scripts["/m.onnx"] = [drop_after(40, MODEL)]
    assert content_of(server.add("/m.onnx", OTHER)) == OTHER


def test_resumption_at_a_wrong_offset_starts_over(server):
    whole = {"Content-Range": f"bytes 0-{len(MODEL) - 1}/{len(MODEL)}"}
    server.scripts["/m.onnx"] = [drop_after(40, MODEL), lambda handler: handler.reply(206, MODEL, whole)]
    assert content_of(server.add("/m.onnx", MODEL)) == MODEL


def test_busy_server_is_retried_but_not_for_ever(server):
    server.scripts["/m.onnx"] = [lambda handler: handler.reply(503)] * 7
    url = server.add("/m.onnx", MODEL)
    with pytest.raises(SourceError, match=r"answered 503 \(5 tries\)"):
        fetch(url)
    assert content_of(url) == MODEL


def with_no_length(content, cut=None):
    return lambda handler: handler.send_file(content, cut, {"Content-Length": None})


def test_cut_off_answer_with_no_length_is_downloaded_again(server):
    model = times(stored_in("w")).SerializeToString()
    server.scripts["/m.onnx"] = [with_no_length(model, cut) for cut in (2, None, None, None)]
    server.scripts["/w"] = [with_no_length(W.tobytes(), cut) for cut in (8, None, None, None)]
    path = Path(found(f"{server.url}/m.onnx")["m.onnx"].path)
    assert (path.read_bytes(), path.with_name("w").read_bytes()) == (model, W.tobytes())


def test_model_that_is_always_cut_off_is_no_verdict_and_its_etag_keeps_nothing(server):
    server.scripts["/m.onnx"] = [with_no_length(MODEL, 40)] * 10
    url = server.add("/m.onnx", MODEL)
    with pytest.raises(SourceError, match="gives no length, and sent only a part"):
        fetch(url)
    assert content_of(url) == MODEL


def test_weights_that_were_cut_off_twice_alike_are_whole_in_the_next_run(server):
    url = server.add("/m.onnx", times(stored_in("w")).SerializeToString())
    server.add("/w", W.tobytes())
    server.scripts["/w"] = [with_no_length(W.tobytes(), 8)] * 2
    fetch(url)
    assert Path(found(url)["m.onnx"].path).with_name("w").read_bytes() == W.tobytes()


def test_pin_vouches_for_an_answer_with_no_length(server):
    server.scripts["/m.onnx"] = [with_no_length(MODEL)]
    assert content_of(f"{server.url}/m.onnx#sha256={sha256(MODEL)}") == MODEL
    assert len(server.requests) == 1


def test_wait_that_is_too_long_ends_the_download_at_once(server, waits):
    server.scripts["/m.onnx"] = [lambda handler: handler.reply(429, headers={"Retry-After": 3600})]
    with pytest.raises(SourceError, match="asked to wait 3600 s"):
        fetch(server.add("/m.onnx", MODEL))
    assert waits == []


def test_ir_comes_with_its_weights_and_its_source_with_theirs(server):
    files = {
        "net.xml": IR,
        "net.bin": b"ir",
        "onnx/net.onnx": times(stored_in("w")).SerializeToString(),
        "onnx/w": b"w",
    }
    url, *_ = (server.add(f"/v1/{name}", content) for name, content in list(files.items()))
    assert Path(found(url)["net.xml"].weights[0]).read_bytes() == b"ir"
    folder = Path(found(url, model=rules("*.xml", "onnx/net.onnx"))["net.xml"].path).parent
    assert {name: (folder / name).read_bytes() for name in files} == files


def test_silent_server_times_out(server, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT", (5, 0.02))
    server.scripts["/m.onnx"] = [lambda _: server.released.wait()] * 5
    with pytest.raises(SourceError, match="stopped answering"):
        fetch(f"{server.url}/m.onnx")


def test_content_encoding_is_undone_except_where_it_mislabels_an_archive(server):
    encoded = {"Content-Encoding": "gzip"}
    server.scripts["/m.onnx"] = [lambda handler: handler.reply(200, gzip.compress(MODEL), encoded)]
    server.scripts["/z.tgz"] = [lambda handler: handler.reply(200, ZOO, encoded)]
    assert len(found(f"{server.url}/m.onnx#sha256={sha256(MODEL)}", f"{server.url}/z.tgz#sha256={sha256(ZOO)}")) == 2


def test_wrong_hash_names_both_hashes_and_caches_nothing(server, cache):
    with pytest.raises(SourceError, match=f"{sha256(ZOO)}, not {'0' * 64}"):
        fetch(server.add("/zoo.tgz", ZOO) + "#sha256=" + "0" * 64)
    assert list(cache.glob("*/*")) == []


@pytest.mark.parametrize("fragment", ["sha256=abc", "md5=" + "0" * 32, "sha265=" + "0" * 64])
def test_mistyped_pin_is_refused_rather_than_ignored(server, fragment):
    with pytest.raises(SourceError, match="64 hex digits"):
        fetch(server.add("/m.onnx", MODEL) + f"#{fragment}")


@pytest.mark.parametrize("name", ["/m.onnx", "/zoo.zip"])
@pytest.mark.parametrize(("content", "cause"), [(b"\n<!DOCTYPE html><p>Sign in", "web page"), (LFS_POINTER, "Git LFS")])
def test_page_or_pointer_in_place_of_the_file_is_a_source_that_cannot_be_had(server, name, content, cause):
    with pytest.raises(SourceError, match=cause):
        fetch(server.add(name, content))


def test_download_past_the_size_limit_is_refused(server):
    with pytest.raises(SourceError, match="--max-unpacked-size"):
        fetch(server.add("/m.onnx", bytes(2000)), max_unpacked_size="1K")


@pytest.mark.parametrize("content", [ZOO, tarred({"zeros": bytes(10**6)})], ids=["downloading", "unpacking"])
def test_disk_that_takes_no_more_is_named_as_the_cause(server, cache, content):
    def cap_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    url = server.add("/zoo.tgz", content)
    run = subprocess.run(command("validate", url), capture_output=True, text=True, preexec_fn=cap_files)
    assert run.returncode == 2
    assert f"into the cache: {os.strerror(errno.EFBIG)}" in " ".join(run.stderr.split())
    assert list(cache.glob("entries*/*")) == []


@pytest.mark.parametrize(("path", "content"), [("/zoo.tgz", ZOO), ("/m.onnx", MODEL)], ids=["archive", "model"])
def test_second_run_of_a_pinned_source_makes_no_request_even_with_a_new_signature(server, path, content):
    url, pin = server.add(path, content), f"#sha256={sha256(content).upper()}"
    assert found(f"{url}?sig=1{pin}") == found(f"{url}?sig=2{pin}")
    assert len(server.requests) == 1


def test_unpinned_source_is_revalidated_and_replaced_once_it_changes(server):
    url = server.add("/m.onnx", MODEL)
    assert content_of(url) == content_of(url) == MODEL
    assert [seen.status for seen in server.requests] == [200, 304]
    server.add("/m.onnx", OTHER)
    assert content_of(url) == OTHER


def test_file_rolled_back_to_an_older_date_is_downloaded_again(server):
    server.validators = lambda content: {"Last-Modified": OLD if content == MODEL else OLDER}
    url = server.add("/m.onnx", MODEL)
    assert content_of(url) == content_of(url) == MODEL
    assert server.downloads == ["/m.onnx"]
    server.add("/m.onnx", OTHER)
    assert content_of(url) == OTHER


def test_unpinned_source_that_is_gone_is_an_error_not_a_stale_pass(server):
    fetch(url := server.add("/m.onnx", MODEL))
    server.files.clear()
    with pytest.raises(SourceError, match="404"):
        fetch(url)


def test_cache_restored_from_a_tar_at_another_path_needs_no_request(server, cache, tmp_path):
    url = server.add("/m.onnx", MODEL) + f"#sha256={sha256(MODEL)}"
    fetch(url)
    subprocess.run(["tar", "-cf", "saved.tar", "-C", cache, "."], check=True)
    shutil.rmtree(cache)
    (tmp_path / "restored").mkdir()
    subprocess.run(["tar", "-xmf", "saved.tar", "-C", "restored"], check=True)
    assert Path(found(url, cache_dir="restored")["m.onnx"].path).read_bytes() == MODEL
    assert len(server.requests) == 1


def test_model_that_is_not_selected_is_not_downloaded(server):
    (source,) = fetch(server.add("/m.onnx", MODEL), exclude=["m"])
    assert (source.unfetched, server.requests) == (("m.onnx",), [])


def test_external_data_comes_from_beside_the_model_and_is_revalidated_too(server):
    url = server.add("/v1/m.onnx", times(stored_in("data/w #1.bin")).SerializeToString())
    for weights in (None, W.tobytes(), (-W).tobytes()):
        server.add("/v1/data/w #1.bin", weights)
        file = Path(found(url)["m.onnx"].path).parent / "data/w #1.bin"
        assert (file.read_bytes() if file.exists() else None) == weights


@pytest.mark.parametrize("location", ["../w.bin", "/w.bin", "a/../../w.bin", "w\0.bin"])
def test_external_data_that_escapes_is_not_requested(server, location):
    fetch(server.add("/v1/m.onnx", times(stored_in(location)).SerializeToString()))
    assert [seen.path for seen in server.requests] == ["/v1/m.onnx"]


@pytest.mark.parametrize("means", ["url", "netrc"])
def test_credentials_follow_a_redirect_on_their_host_but_not_to_another(server, other_server, tmp_path, means):
    elsewhere = other_server.add("/m.onnx", MODEL).replace("127.0.0.1", "localhost")
    server.scripts = {"/m.onnx": [redirect("/moved.onnx")], "/moved.onnx": [redirect(elsewhere)]}
    url = f"{server.url}/m.onnx?sig=secret"
    if means == "url":
        url = url.replace("://", "://ci:p%40ss@")
    else:
        (tmp_path / "netrc").write_text("machine 127.0.0.1 login ci password p@ss\n")
    assert content_of(url) == MODEL
    assert [seen.headers["Authorization"] for seen in server.requests] == [basic("ci:p@ss")] * 2
    assert ("Authorization" in other_server.requests[0].headers, other_server.requests[0].query) == (False, "")


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda handler: handler.reply(403), "access denied"),
        (lambda handler: handler.reply(404), "not found"),
        (lambda handler: None, "connection broke"),
        (redirect("/m.onnx?sig=secret"), "in a circle"),
        (redirect("ftp://127.0.0.1/m.onnx?sig=secret"), "not valid"),
        (redirect("http://[secret/"), "Check the address"),
    ],
)
def test_error_names_its_cause_and_no_secret(server, step, cause):
    server.scripts["/m.onnx"] = [step] * 40
    with pytest.raises(SourceError, match=cause) as raised:
        fetch(server.url.replace("://", "://ci:secret@") + "/m.onnx?sig=secret")
    assert "secret" not in str(raised.value)


def test_cache_holds_no_credentials(server, cache):
    (source,) = fetch(server.add("/m.onnx", MODEL).replace("://", "://ci:secret@") + "?sig=secret")
    assert "secret" not in repr(source)
    assert not any(b"secret" in path.read_bytes() for path in cache.rglob("*") if path.is_file())


@given(st.text("ab/?#@:%= ", max_size=6), st.text(max_size=8), st.sampled_from(["", "name=", "--zoo-url="]))
def test_redaction_hides_any_password_and_query(tail, query, lead):
    password = "SECRET" + tail.replace("@", "") + "SECRET"
    url = f"HTTPS://user:{password}@host/m.onnx?sig=SECRET{query.replace('@', '')}SECRET"
    assert redact(lead + url) == f"{lead}HTTPS://host/m.onnx"
    try:
        shown = repr(parse_address(url))
    except SourceError as error:
        shown = str(error)
    assert "SECRET" not in shown


@pytest.mark.parametrize(
    "spec", ["zoo://mnist-?", "n=hf://a/b@v1/m.onnx", "models/a?b@c", f"https://h:8/a@b/m.onnx#sha256={'a' * 64}"]
)
def test_redaction_leaves_alone_what_is_no_secret(spec):
    assert redact(spec) == spec


def test_unknown_scheme_is_refused_with_the_known_ones():
    with pytest.raises(SourceError, match=r"s3://bucket/zoo is of an unknown kind.*hf://"):
        fetch("s3://key:secret@bucket/zoo")


def test_mistyped_path_is_reported_before_any_download(server):
    with pytest.raises(SourceError, match="isn't there"):
        fetch(server.add("/m.onnx", MODEL), "modles")
    assert server.requests == []
