import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from sources.servers import MODEL, fetch, model_files, sha256, tarred
from zoos import PASSED, command, ovaction, write

from ovaction.cache.store import LABEL, Store
from ovaction.cli.cache import cache_command
from ovaction.errors import ConfigError

ZOO = tarred(model_files("a"))
FETCH = """
import sys
from ovaction.config.options import load_options
from ovaction.sources.fetch.fetching import fetch_sources
sources = fetch_sources(load_options(None, {"sources": sys.argv[1:]}), lambda path: [], lambda *step: None)
print(*[source.folder for source in sources], *sources[0].notes, sep="\\n")
"""


def start_fetch(*specs, under=()):
    return subprocess.Popen([*under, sys.executable, "-c", FETCH, *specs], stdout=subprocess.PIPE, text=True)


def add_unused_entry(cache, label, size, days):
    """A copy, because this process goes on using each entry that it builds."""
    built = Store(cache.parent / "other").entry("file", label, label, lambda folder: write(folder / "x", bytes(size)))
    entry = shutil.copytree(built.parent, cache / built.parent.relative_to(cache.parent / "other"))
    os.utime(entry / LABEL, (time.time() - days * 86400,) * 2)
    return entry


def test_failed_build_leaves_no_entry(cache):
    def fail(folder):
        write(folder / "half", "")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Store(cache).entry("file", "key", "label", fail)
    assert list(Store(cache).entry("file", "key", "label", lambda folder: None).iterdir()) == []


def test_two_runs_at_once_share_one_download(server):
    server.scripts["/zoo.tgz"] = [server.stall(ZOO)]
    url = server.add("/zoo.tgz", ZOO)
    runs = [start_fetch(url, server.add(f"/{number}.onnx", MODEL)) for number in range(2)]
    while {"/0.onnx", "/1.onnx"} - set(server.downloads) and all(run.poll() is None for run in runs):
        time.sleep(0.01)
    assert server.stalled.wait(60)
    server.released.set()
    (folder,) = {run.communicate()[0].splitlines()[0] for run in runs}
    assert os.path.isfile(f"{folder}/a/model.onnx")
    assert server.downloads.count("/zoo.tgz") == 1


@pytest.mark.parametrize("prune", [False, True])
def test_killed_download_is_never_taken_for_whole_and_leaves_nothing_for_good(server, cache, prune):
    server.scripts["/m.onnx"] = [server.stall(MODEL)]
    run = start_fetch(url := server.add("/m.onnx", MODEL))
    assert server.stalled.wait(60)
    cache_command(cache, True, None, None)
    assert len(list(cache.glob("*/*.partial"))) == 1
    run.kill()
    run.communicate()
    if prune:
        cache_command(cache, True, None, 30)
    else:
        assert fetch(url)[0].revision == f"sha256:{sha256(MODEL)}"
    assert [path for path in cache.glob("*/*") if path.suffix in (".partial", ".lock")] == []


def test_signal_ends_a_run_whose_download_has_stalled(server):
    server.scripts["/zoo.tgz"] = [server.stall(ZOO)]
    run = subprocess.Popen(command("run", f"{server.url}/zoo.tgz"), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert server.stalled.wait(60)
    run.send_signal(signal.SIGTERM)
    assert b"Traceback" not in run.communicate(timeout=30)[0]
    assert run.returncode == 143


def test_cache_that_cannot_be_made_is_a_note_and_its_stand_in_is_removed(server, cache):
    write(cache, "a file")
    folder, note = start_fetch(server.add("/zoo.tgz", ZOO)).communicate()[0].splitlines()
    assert "can't be written" in note
    assert not os.path.exists(folder)


def test_read_only_cache_is_read_and_what_it_lacks_goes_elsewhere(server, hub, cache):
    under = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if under and not (shutil.which("setpriv") and subprocess.run([*under, "true"]).returncode == 0):
        pytest.skip("root can write anywhere, and setpriv can't drop that right here")
    hub.push(model_files("a") | model_files("b"))
    had = server.add("/zoo.tgz", ZOO), "hf://acme/zoo/a"
    before = [source.folder for source in fetch(*had)]
    subprocess.run(["chmod", "-R", "a-w", cache], check=True)
    try:
        run = start_fetch(*had, server.add("/m.onnx", MODEL), "hf://acme/zoo/b", under=under)
        *folders, note = run.communicate()[0].splitlines()
    finally:
        subprocess.run(["chmod", "-R", "u+w", cache], check=True)
    assert folders[:2] == before
    assert [folder.startswith(str(cache)) for folder in folders[2:]] == [False, False]
    assert "can't be written" in note


def test_listing_names_entries_and_results_and_removes_nothing(cache, capsys):
    entry = add_unused_entry(cache, "https://host/zoo.tgz", 2**20, days=400)
    write(cache / "results/ab" / ("c" * 62), "{}")
    assert cache_command(cache, False, None, None) == 0
    lines = capsys.readouterr().out.splitlines()
    assert "1.0 MiB" in lines[2] and lines[2].endswith("https://host/zoo.tgz") and lines[3].endswith("results (1 file)")
    assert entry.exists()


@pytest.mark.parametrize(
    ("max_size", "days", "kept"),
    [(None, None, ""), (2500, None, "ab"), (None, 5, "a"), (1500, 15, "a"), (10**6, 99, "abc"), (0, None, "")],
)
def test_pruning_removes_the_least_recently_used_first(cache, max_size, days, kept):
    entries = {name: add_unused_entry(cache, name, 1000, age) for name, age in {"a": 1, "b": 10, "c": 20}.items()}
    cache_command(cache, True, max_size, days)
    assert "".join(name for name, entry in entries.items() if entry.exists()) == kept


def test_pruning_keeps_what_a_run_is_using(cache, capsys):
    entry = add_unused_entry(cache, "a", 10, days=50)
    store = Store(cache)
    store.find("file", "a")
    with store.scratch() as scratch:
        cache_command(cache, True, None, None)
        assert (entry / "content/x").exists() and scratch.exists()
    assert "Kept 2 folders" in capsys.readouterr().out


def test_pruning_a_folder_that_has_other_uses_removes_nothing_of_theirs(tmp_path):
    names = ["results/ab/mine.json", "results/run-1/" + "c" * 64, "scratch/notes/a", "entries-v1/mine/a", "README.md"]
    theirs = [write(tmp_path / "home" / name, "mine") for name in names]
    theirs.append(write(tmp_path / "elsewhere" / ("c" * 64), "mine"))
    (tmp_path / "home/results/cd").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "home/entries-v1" / f"file-{'0' * 32}").symlink_to(tmp_path / "elsewhere")
    cache_command(tmp_path / "home", True, None, None)
    assert all(path.exists() for path in theirs)


def test_limit_without_prune_is_refused(cache):
    with pytest.raises(ConfigError, match="Add --prune"):
        cache_command(cache, False, 100, None)


def test_all_that_a_real_run_caches_is_shown_and_pruned_and_no_secret_is_reported(server, tmp_path, cache):
    url = server.add("/zoo.tgz", ZOO)
    run = ovaction(tmp_path, "run", url.replace("://", "://ci:secret@") + "?sig=secret")
    assert run.outcomes == {"a": PASSED}
    assert "secret" not in run.output + "".join(path.read_text() for path in run.out.iterdir())
    shown = ovaction(tmp_path, "cache").output
    assert url in shown and "results (" in shown
    assert "is empty" in ovaction(tmp_path, "cache", "--prune").output
    assert [path for path in cache.rglob("*") if path.is_file()] == []


def test_source_that_cannot_be_had_is_exit_2(server, tmp_path):
    run = ovaction(tmp_path, "run", server.add("/zoo.tgz", ZOO), f"{server.url}/gone.onnx")
    assert (run.code, "404" in run.output) == (2, True)
