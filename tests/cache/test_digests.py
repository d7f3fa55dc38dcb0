import hashlib
import os
import resource
import shutil

import pytest
from msgspec.structs import replace
from zoos import write

from ovaction.cache.digests import Digester
from ovaction.cache.entries import Entries
from ovaction.config.plan import Plan, Settings
from ovaction.models import DataSet, Model, ShippedData
from ovaction.pool.launcher import CacheAccess, Setup
from ovaction.trouble import MachineError
from ovaction.worker.context import Context

NAMES = ["ir.xml", "ir.bin", "sample.npz", "source.onnx", "input_0.pb", "output_0.pb", "io.npz"]


@pytest.fixture
def ir(tmp_path):
    xml, _, sample, onnx, given, expected, npz = (str(write(tmp_path / name, name)) for name in NAMES)
    data = ShippedData((DataSet("old", (given,), (expected,)), DataSet("new", npz=npz)))
    return Model("ir.xml", xml, samples=(sample,), original=Model("source.onnx", onnx, data))


def content_of(model):
    return Digester().of_plan(Plan(model, Settings()))


def test_the_key_covers_weights_samples_and_the_source_with_its_data(ir, tmp_path):
    keys = {content_of(ir).whole}
    for name in NAMES:
        write(tmp_path / name, "edited")
        keys.add(content_of(ir).whole)
    assert len(keys) == len(NAMES) + 1


def test_the_digest_of_test_data_is_of_every_set(ir):
    parts = b"".join(hashlib.sha256(name.encode()).digest() for name in NAMES[-3:])
    assert content_of(replace(ir.original, samples=ir.samples)).data == hashlib.sha256(parts).hexdigest()[:16]
    assert content_of(ir).data is None


def test_a_models_digest_is_of_its_file_and_weights_wherever_they_lie(tmp_path):
    def digest(folder):
        return Digester().of_model(Model("m", str(tmp_path / folder / "m.onnx")), [(0, b"w"), (1, b"of-test-data")])

    write(tmp_path / "a/m.onnx", "model")
    assert digest("a") is None
    write(tmp_path / "a/w", "weights")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert len(digest("a")) == 16
    assert digest("a") == digest("b")
    write(tmp_path / "b/w", "retrained")
    assert digest("a") != digest("b")


def test_files_that_cannot_be_opened_for_lack_of_descriptors_get_no_key(ir):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(MachineError, match="ulimit -n"):
            content_of(ir)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_worker_recalls_what_fits_unless_the_cache_is_off(tmp_path):
    access = CacheAccess(str(tmp_path), size=8000)
    for key, value in {b"small": bytes(900), b"large": bytes(1100)}.items():
        Context(setup=Setup(cache=access)).remember(key, value)
    later = Context(setup=Setup(cache=access))
    assert (later.recall(b"small", bytes), later.recall(b"large", bytes)) == (bytes(900), None)
    assert Context(setup=Setup(cache=replace(access, readable=False))).recall(b"small", bytes) is None


def test_bulky_entries_never_push_out_more_than_half_of_the_results(tmp_path):
    results, bulky = Entries(tmp_path, b"results"), Entries(tmp_path, b"reference", bulky=True)
    keys, size = [bytes([number]) for number in range(8)], 2**16
    for key in keys:
        results.write(key, bytes(size - 100))
    for path in tmp_path.glob("*/*"):
        os.utime(path, (0, 0))
    for key in keys:
        bulky.write(key, bytes(size - 100))
    results.trim(8 * size)
    assert [sum(entries.read(key, bytes) is not None for key in keys) for entries in (results, bulky)] == [4, 4]
