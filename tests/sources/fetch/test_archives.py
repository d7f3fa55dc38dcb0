import gzip
import io
import os
import stat
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sources.servers import MODEL, fetch, found, model_files, tarred
from zoos import LFS_POINTER, write

from ovaction.errors import SourceError
from ovaction.sources.fetch.archive import unpack
from ovaction.sources.fetch.tree import UnpackLimits

FILES = model_files("a") | model_files("b")
LINK, HARD_LINK = tarfile.SYMTYPE, tarfile.LNKTYPE


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, member in members.items():
            info = zipfile.ZipInfo(name)
            kind, content = (stat.S_IFREG, member) if isinstance(member, bytes) else member
            info.external_attr = kind << 16
            archive.writestr(info, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


PACKED = {
    "zoo.tar.gz": tarred(FILES),
    "ZOO.TGZ": tarred({f"./{name}": content for name, content in FILES.items()}),
    "zoo.tar": tarred(FILES, "w"),
    "zoo.tar.xz": tarred(FILES, "w:xz"),
    "zoo.tar.bz2": tarred(FILES, "w:bz2"),
    "zoo.zip": zipped(FILES | {"__MACOSX/a/._model.onnx": b"\0"}),
    "windows.zip": zipped({name.replace("/", "\\"): content for name, content in FILES.items()}),
}


@pytest.mark.parametrize("name", PACKED)
def test_each_format_gives_the_same_models_with_their_data(tmp_path, name):
    models = found(write(tmp_path / name, PACKED[name]))
    assert {key: len(model.data.sets) for key, model in models.items()} == {"a/model.onnx": 1, "b/model.onnx": 1}
    assert Path(models["b/model.onnx"].path).read_bytes() == MODEL


def test_archive_is_unpacked_once_and_again_when_it_changes(tmp_path):
    archive = write(tmp_path / "zoo.tar", tarred(model_files("a"), "w"))
    assert found(archive) == found(archive)
    write(archive, tarred(model_files("b"), "w"))
    assert list(found(archive)) == ["b/model.onnx"]


def test_links_that_stay_inside_are_kept(tmp_path):
    members = {"c/soft.onnx": (LINK, "../a/model.onnx"), **model_files("a"), "hard.onnx": (HARD_LINK, "a/model.onnx")}
    models = found(write(tmp_path / "zoo.tgz", tarred(members | {"d": (LINK, "a"), "loop": (LINK, "loop")})))
    assert list(models) == ["a/model.onnx", "c/soft.onnx", "d/model.onnx", "hard.onnx"]
    assert {Path(model.path).read_bytes() for model in models.values()} == {MODEL}


REFUSED = {
    "climbs": (tarred({"a/../../out": b"x"}), "would land outside"),
    "climbs-in-zip": (zipped({"..\\out": b"x"}), "would land outside"),
    "drive": (zipped({"C:/out": b"x"}), "would land outside"),
    "link-out": (tarred({"a/w": (LINK, "../../out")}), "outside the archive"),
    "link-out-in-zip": (zipped({"w": (stat.S_IFLNK, b"../out")}), "outside the archive"),
    "out-and-back": (tarred({"w": (LINK, "../files/x")}), "outside the archive"),
    "chain": (tarred({"w": (LINK, "a/up/.."), "a/up": (LINK, "..")}), "outside the archive"),
    "moved-by-hard-link": (tarred({"a/up": (LINK, ".."), "up": (HARD_LINK, "a/up")}), "outside the archive"),
    "through-a-link": (tarred({"a": (LINK, ".."), "a/out": b"x"}), "written through"),
    "hard-link-out": (tarred({"w": (HARD_LINK, "../out")}), "outside"),
    "device": (tarred({"null": (tarfile.CHRTYPE, "")}), "device"),
    "pipe": (tarred({"model.onnx": (tarfile.FIFOTYPE, "")}), "pipe"),
    "device-in-zip": (zipped({"disk": (stat.S_IFBLK, b"")}), "device"),
    "deep": (tarred({"a/" * 1500 + "x": b""}), "folders deep"),
    "long-header": (tarred({"a" * 5_000_000: b""}), "header is too long"),
    "file-and-folder": (tarred({"a": b"", "a/b": b""}), "damaged"),
    "cut-between-members": (PACKED["zoo.tar"][: 6 * 512], "cut off"),
    "cut-in-a-member": (PACKED["zoo.tar"][:520], "damaged"),
    "bad-header": (PACKED["zoo.tar"][: 6 * 512] + b"?" + PACKED["zoo.tar"][6 * 512 + 1 :], "unreadable"),
    "bad-checksum": (PACKED["zoo.tar.gz"][:-8] + bytes(8), "damaged"),
    "cut-zip": (PACKED["zoo.zip"][:-30], "damaged"),
    "no-tar": (gzip.compress(MODEL), "no archive"),
    "empty": (b"", "no archive"),
    "pointer": (LFS_POINTER, "git lfs pull"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_unsafe_or_damaged_archive_is_refused_whole(tmp_path, cache, case):
    content, cause = REFUSED[case]
    with pytest.raises(SourceError, match=cause):
        fetch(write(tmp_path / "zoo.tar", content))
    assert list(cache.glob("*/*")) == []


def test_absolute_member_or_link_is_refused(tmp_path):
    for members in ({str(tmp_path / "out"): b"x"}, {"w": (LINK, str(tmp_path / "out"))}):
        with pytest.raises(SourceError, match="outside"):
            fetch(write(tmp_path / "zoo.tgz", tarred(members)))
    assert not (tmp_path / "out").exists()


def test_climbing_archive_from_a_server_is_refused(server):
    with pytest.raises(SourceError, match=r'"\.\./out" would land outside'):
        fetch(server.add("/zoo.tgz", tarred(FILES | {"../out": b"x"})))


@pytest.mark.parametrize("pack", [tarred, zipped])
@pytest.mark.parametrize(("key", "limit"), [("max_unpacked_size", "64K"), ("max_archive_members", 6)])
def test_archive_past_a_limit_is_refused_even_once_a_wider_run_has_cached_it(server, pack, key, limit):
    url = server.add("/zoo.zip", pack(FILES | {"zeros": bytes(2**20)}))
    for _ in range(2):
        with pytest.raises(SourceError, match=f"raise --{key.replace('_', '-')}"):
            fetch(url, **{key: limit})
        assert len(found(url)) == 2


_PATHS = st.lists(st.sampled_from(["a", "b", "..", "."]), min_size=1, max_size=3).map("/".join)
_NAMES = st.sampled_from(["a", "b", "a/a", "a/b", "b/a/b"]) | _PATHS


@given(st.lists(st.tuples(_NAMES, st.just(b"x") | st.tuples(st.sampled_from([LINK, HARD_LINK]), _PATHS)), max_size=5))
def test_no_mix_of_members_writes_or_points_outside(members):
    with tempfile.TemporaryDirectory() as name:
        top = Path(name).resolve()
        archive, root = write(top / "1/2/3/zoo.tar", tarred(members, "w")), top / "1/2/3/root"
        try:
            unpack(archive, root, UnpackLimits("zoo", 1000, 10))
        except SourceError:
            assert not any(path.is_symlink() and path.exists() for path in root.rglob("*"))
        else:
            assert all(path.resolve().is_relative_to(root) for path in root.rglob("*") if os.path.exists(path))
        assert len([path for path in top.rglob("*") if not path.is_relative_to(root)]) == 4


@given(st.sampled_from(sorted(PACKED)), st.integers(0, 10**4), st.integers(1, 255))
def test_flipped_byte_gives_a_clear_error_or_every_file(name, place, mask):
    content = bytearray(PACKED[name])
    content[place % len(content)] ^= mask
    with tempfile.TemporaryDirectory() as folder:
        try:
            totals = unpack(
                write(Path(folder, name), bytes(content)), Path(folder, "root"), UnpackLimits(name, 2**20, 99)
            )
        except SourceError:
            return
        assert totals.members >= len(FILES)
