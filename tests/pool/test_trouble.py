"""Real limits on real workers. Whatever a run makes of them, the next one must find the models sound."""

import contextlib
import errno
import re
import resource
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from zoos import PASSED, X, add, add_good, command, graph_model, node, one_op, tensor, value, write, write_set

from ovaction.config.options import load_options
from ovaction.pool.worker import Worker
from ovaction.protocol import Check
from ovaction.reports.progress import Progress
from ovaction.run.pipeline import Gate, run_zoo
from ovaction.trouble import MachineError, shortage_named_in


def run(**flags):
    models = run_zoo(load_options(None, {"sources": ["zoo"], "jobs": 1} | flags), Gate(), Progress()).run.models
    return [(model.status, model.stage, model.reason) for model in models]


def limit_each_check(patch, kind, limit_for):
    start = Worker.start

    def limited(worker, job, *more):
        if isinstance(job, Check):
            _, hard = resource.prlimit(worker.pid, kind)
            resource.prlimit(worker.pid, kind, (limit_for(worker.pid), hard))
        start(worker, job, *more)

    patch.setattr(Worker, "start", limited)


def a_little_more_memory(pid):
    used = re.search(r"VmData:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(used[1]) * 1024 + 8 * 2**20


def forbid_threads():
    """The limit on processes doesn't bind root, but no one gets a stack of this size."""
    resource.setrlimit(resource.RLIMIT_STACK, (2**42, resource.RLIM_INFINITY))


def run_limited(kind, limit_for, **flags):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # a limit on its size would cut it off
        limit_each_check(patch, kind, limit_for)
        try:
            return run(**flags)
        except MachineError as error:
            return str(error)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One after the other, on one cache."""
    top = tmp_path_factory.mktemp("trouble")
    large = np.ones(2**22, np.float32)
    add(top / "zoo/large", one_op(like=large), [large], [-large])
    write_set(top / "zoo/text/test_data_set_0", [X], [-X])
    onnx.save(graph_model([node("Neg", ["x"], ["y"])], doc_string="." * 5000), top / "zoo/text/model.onnxtxt")
    row = large[:8192]
    weighty = graph_model(
        [node("Mul", ["x", "w"], ["y"])], [value("x", row)], [value("y", row)], [tensor(row.cumsum(), "w")]
    )
    add(top / "zoo/weighty", weighty, [row], [row.cumsum()])
    write(top / "ovaction.toml", 'cache-dir = "cache"')
    with contextlib.chdir(top):
        return {
            "memory": run_limited(resource.RLIMIT_DATA, a_little_more_memory, include=["large"]),
            "descriptors": run_limited(resource.RLIMIT_NOFILE, lambda pid: 3),
            "disk": run_limited(resource.RLIMIT_FSIZE, lambda pid: 4096, include=["text"]),
            "disk for an IR": run_limited(resource.RLIMIT_FSIZE, lambda pid: 4096, include=["weighty"], frontend="ir"),
            "threads": subprocess.run(command("run", "zoo"), capture_output=True, text=True, preexec_fn=forbid_threads),
            "healthy": run(),
        }


def test_a_lack_of_memory_is_called_that(runs):
    assert [reason for _, _, reason in runs["memory"]] == ["out-of-memory"]


def test_a_worker_that_can_open_or_write_no_file_ends_the_run_with_the_cause(runs):
    assert "ulimit -n" in runs["descriptors"]
    assert "in the import stage: File too large" in runs["disk"]
    assert "has room" in runs["disk for an IR"]


@pytest.mark.skipif(Path("/proc/sys/vm/overcommit_memory").read_text() == "1\n", reason="any stack would be granted")
def test_a_machine_that_starts_no_thread_ends_the_run_with_the_cause(runs):
    assert runs["threads"].returncode == 2
    assert "limit on processes and threads" in " ".join(runs["threads"].stderr.split())


def test_the_healthy_run_after_each_kind_of_trouble_gives_the_true_verdict(runs):
    assert runs["healthy"] == [PASSED] * 3


@pytest.mark.parametrize(
    ("said", "shortage"),
    [
        ("Failed to create primitive: can't alloc", errno.ENOMEM),
        ("libx.so: failed to map segment from shared object", errno.ENOMEM),
        ("pthread_create has failed: Resource temporarily unavailable", errno.EAGAIN),
        ("Can't write 'a.bin': No space left on device", errno.ENOSPC),
        ("Node 'No space left on device' has a wrong shape", None),
        ('The node "std::bad_alloc" has no input', None),
    ],
)
def test_trouble_is_known_by_a_librarys_words_but_not_by_a_models_names(said, shortage):
    assert shortage_named_in(said) == shortage


def test_an_openvino_that_is_too_old_is_refused_with_the_oldest_that_works(tmp_path):
    old = "import types; frontend = types.SimpleNamespace(); get_version = lambda: '2024.6.0-17404-4c0f47d2335'"
    write(tmp_path / "openvino/__init__.py", old)
    write(tmp_path / "openvino/frontend.py", "FrontEndManager = None")
    done = subprocess.run(command("run", add_good(tmp_path / "zoo")), cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "2024.6.0 is too old: the oldest release that works is 2025.0.0" in " ".join(done.stderr.split())
