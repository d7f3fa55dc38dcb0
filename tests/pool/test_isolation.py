import json
import os
import signal
import subprocess

import numpy as np
import psutil
import pytest
from zoos import PASSED, X, add, add_good, command, endless_loop, graph_model, node, ovaction, value, write

from ovaction.config.plan import Settings
from ovaction.models import Model
from ovaction.pool import machine
from ovaction.pool.confirm import Confirmer
from ovaction.pool.launcher import without_secrets
from ovaction.pool.worker import Ending
from ovaction.protocol import Check, Checked
from ovaction.records.results import Result

PASS, WRONG = Result("passed", "compare"), Result("failed", "compare", "mismatch")
CRASH, KILLED = Result("crashed", "compile", "crash"), Result("crashed", "compile", "out-of-memory")
EARLY = Result("passed", "compile", "no-reference")
HANG = Result("timed_out", "execute", "timeout")


def test_a_hang_or_too_much_memory_costs_that_model_alone(tmp_path):
    add(tmp_path / "zoo/endless", endless_loop(), [X], [X])
    size, total = np.array([2**16, 2**15]), np.array(0, np.float32)
    nodes = [node("ConstantOfShape", ["x"], ["all"]), node("ReduceMax", ["all"], ["y"], keepdims=0)]
    add(tmp_path / "zoo/greedy", graph_model(nodes, [value("x", size)], [value("y", total)]), [size], [total])
    add_good(tmp_path / "zoo/good")
    write(tmp_path / "ovaction.toml", '[[model]]\nmatch = "endless"\ntimeout = 3')
    assert ovaction(tmp_path, "run", "zoo", "--jobs", "1", "--memory-limit", "4G").outcomes == {
        "endless": ("timed_out", "execute", "timeout"),
        "greedy": ("failed", "execute", "out-of-memory"),
        "good": PASSED,
    }
    again = ovaction(tmp_path, "run", "zoo", "--memory-limit", "4G", "--xfail", ".")
    assert {name for name, model in again.models.items() if model["cached"]} == {"good"}


def start_endless_run(tmp_path):
    """Gives the run once its healthy model is done and a worker is inside the endless loop."""
    add(tmp_path / "zoo/endless", endless_loop(), [X], [X])
    write(add_good(tmp_path / "zoo/good") / "padding", bytes(10_000))  # the largest goes first
    run = subprocess.Popen(
        command("run", "zoo", "--jobs", "1"), cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert any("good/model.onnx" in line for line in run.stdout)
    return run


def spinning_worker(run, other_than=None):
    while run.poll() is None:
        for child in psutil.Process(run.pid).children(recursive=True):
            try:
                if child != other_than and child.ppid() != run.pid and child.cpu_times().user > 1.5:
                    return child
            except psutil.NoSuchProcess:
                pass
        psutil.wait_procs([psutil.Process(run.pid)], timeout=0.1)
    pytest.fail("the run ended")


def survivors(processes):
    _, alive = psutil.wait_procs(processes, timeout=3)
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process_and_loses_no_finished_result(tmp_path, number):
    with start_endless_run(tmp_path) as run:
        spinning_worker(run)
        children = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(number)
        run.communicate()
    assert survivors(children) == []
    if number != signal.SIGKILL:
        results = json.loads((tmp_path / "ovaction-report/results.json").read_text())
        assert run.returncode == 128 + number
        assert (results["complete"], results["unfinished"]) == (False, 1)
        assert [model["id"] for model in results["models"]] == ["good/model.onnx"]
        assert "cancelled" in ovaction(tmp_path, "baseline", "ovaction-report", "--to", "b.json").output
        assert "cancelled" in ovaction(tmp_path, "merge", "ovaction-report", "--out", "all").output
    assert ovaction(tmp_path, "run", "zoo", "--include", "good").models["good"]["cached"]


def test_a_crash_is_confirmed_in_another_process_and_names_its_stage(tmp_path):
    with start_endless_run(tmp_path) as run:
        first = spinning_worker(run)
        first.send_signal(signal.SIGSEGV)
        spinning_worker(run, other_than=first).send_signal(signal.SIGSEGV)
        run.communicate()
    crashed, good = json.loads((tmp_path / "ovaction-report/results.json").read_text())["models"]
    assert (crashed["status"], crashed["stage"], crashed["reason"]) == ("crashed", "execute", "crash")
    assert "Segmentation fault" in crashed["message"]
    assert [(check["output"], check["fault"]) for check in crashed["checks"]] == [("y", "error")]
    assert crashed["interface"]["inputs"][0]["name"] == "x"
    assert (run.returncode, good["status"]) == (1, "passed")


@pytest.mark.parametrize(
    ("tries", "closes_gate", "isolations", "status", "flaky"),
    [
        ([PASS], True, [], "passed", False),
        ([WRONG], False, [], "failed", False),
        ([WRONG, WRONG], True, ["own"], "failed", False),
        ([WRONG, PASS, PASS], True, ["own", "own"], "passed", True),
        ([WRONG, PASS, WRONG], True, ["own", "own"], "failed", False),
        ([WRONG, EARLY, EARLY], True, ["own", "own"], "failed", False),
        ([CRASH, CRASH], False, ["own"], "crashed", False),
        ([CRASH, WRONG], False, ["own"], "failed", False),
        ([CRASH, PASS, PASS], False, ["own", "own"], "passed", True),
        ([WRONG, CRASH, WRONG], True, ["own", "own"], "failed", False),
        ([HANG, HANG], True, ["alone"], "timed_out", False),
        ([KILLED, PASS], True, ["alone"], "passed", False),
        ([KILLED, KILLED], False, ["alone"], "crashed", False),
    ],
)
def test_a_model_is_tried_again_before_it_is_blamed(tries, closes_gate, isolations, status, flaky):
    task = Confirmer().examine(Check(Model("m", "m"), Settings()), lambda result: closes_gate and result.failed, print)
    asked = [next(task).isolation]
    with pytest.raises(StopIteration) as finished:
        for result in tries:
            died = result.status in ("crashed", "timed_out")
            asked.append(task.send(Ending(None if died else Checked(result), result if died else None, True)).isolation)
    final = finished.value.value
    assert (asked, final.result.status, final.result.flaky) == (["shared", *isolations], status, flaky)
    assert final.repeatable == (status in ("passed", "failed") and not final.result.warnings)


def test_a_death_at_release_keeps_the_result():
    task = Confirmer().examine(Check(Model("m", "m"), Settings()), lambda result: result.failed, print)
    next(task)
    with pytest.raises(StopIteration) as finished:
        task.send(Ending(Checked(PASS), CRASH, False))
    assert finished.value.value.result.status == "passed"
    assert "released" in finished.value.value.result.warnings[0]


def test_on_one_cpu_an_error_is_reported_and_does_the_next_model_no_harm(tmp_path):
    shape = np.array([5, 5])
    nodes, outputs = [node("Reshape", ["x", "s"], ["y"])], [value("y", shape=["a", "b"])]
    impossible = add(
        tmp_path / "zoo/reshape", graph_model(nodes, [value("x"), value("s", shape)], outputs), [X, shape], [X]
    )
    write(impossible / "padding", bytes(10_000))  # the largest goes first
    add_good(tmp_path / "zoo/good")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        done = ovaction(tmp_path, "run", "zoo")
    finally:
        os.sched_setaffinity(0, cores)
    assert done.outcomes == {"reshape": ("failed", "execute", "execute-error"), "good": PASSED}
    assert (done.verdicts["good"], done.results["warnings"]) == ("ok", [])


@pytest.mark.parametrize(
    "files",
    [
        {
            "cgroup": "0::/a/b",
            "a/cpu.max": "50000 100000",
            "a/b/cpu.max": "max 100000",
            "a/memory.max": "1000",
            "a/memory.current": "900",
            "a/memory.stat": "anon 700\ninactive_file 200",
            "a/b/memory.max": "max",
        },
        {
            "cgroup": "4:memory:/docker/x\n2:cpu,cpuacct:/docker/x",
            "cpu/cpu.cfs_quota_us": "100000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "1000",
            "memory/memory.usage_in_bytes": "900",
            "memory/memory.stat": "total_inactive_file 200",
        },
    ],
    ids=["version 2", "version 1"],
)
def test_cgroup_quotas_count(tmp_path, files):
    for name, content in files.items():
        write(tmp_path / ("proc/self" if name == "cgroup" else "sys/fs/cgroup") / name, content)
    assert (machine.usable_cores(tmp_path), machine.free_memory(tmp_path)) == (1, 300)


def test_no_secret_reaches_a_worker():
    secrets = ["GITHUB_TOKEN", "HF_TOKEN", "INPUT_GITHUB-TOKEN", "AWS_SECRET_ACCESS_KEY", "ACTIONS_RUNTIME_URL"]
    harmless = {"PATH": "/bin", "ONEDNN_MAX_CPU_ISA": "AVX2", "LD_LIBRARY_PATH": "/opt/lib"}
    assert without_secrets(dict.fromkeys(secrets, "s") | {"INDEX": "https://me:s@host/"} | harmless) == harmless
