"""A worker's part in timing: it keeps one model compiled, and runs it when it is told to."""

import contextlib
import os
import pickle
import time
from pathlib import Path

from ovaction.protocol import ChooseInputs, Hooks, LoadModel, TakeTurn, Timed, TimingJob
from ovaction.worker.cases.shared_sets import SharedSets
from ovaction.worker.context import Context, memory, reset_peak_memory
from ovaction.worker.faults import fault_from
from ovaction.worker.runtimes.on_openvino import OpenVino, device_precision
from ovaction.worker.runtimes.version import version_of


class Stopwatch:
    def __init__(self) -> None:
        self._cpu = _cpu_time()
        self._wall = time.perf_counter()

    def cpu_and_wall_seconds(self) -> tuple[float, float]:
        wall = time.perf_counter() - self._wall
        return _cpu_time() - self._cpu, wall


def _cpu_time() -> float:
    # OpenVINO's threads spin on after an inference, and Linux books a running thread's time only every few
    # milliseconds. Reading a thread's own clock books it now.
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):  # it has just ended
            time.clock_gettime(_clock_of(int(thread)))
    return time.process_time()


def _clock_of(thread: int) -> int:
    """As pthread_getcpuclockid, which Python offers only for threads that it started."""
    return (~thread << 3) | 6


_loaded: list[OpenVino] = []


def answer(job: TimingJob, context: Context) -> Timed:
    try:
        match job:
            case ChooseInputs():
                return _choose_inputs(job, context)
            case LoadModel():
                return _load(job, context)
            case TakeTurn():
                return _take_turn(job)
    except Exception as error:
        return Timed(problem=fault_from(error, "execute-error").message)


def _choose_inputs(job: ChooseInputs, context: Context) -> Timed:
    """Real inputs come first: the work may depend on their size and their values."""
    old, new = (version_of(plan.model, plan.settings, Hooks(), context) for plan in (job.old, job.new))
    shared = SharedSets(old, new, context)
    shared.add_samples()
    if not shared.sets:
        shared.add_test_data()
    if not shared.sets:
        shared.precision = device_precision(old.settings)
        shared.add_generated(None)
    if not shared.sets:
        return Timed(problem="No set of inputs fits both sides.")
    Path(job.old_file).write_bytes(pickle.dumps(shared.sets[0].old))
    Path(job.new_file).write_bytes(pickle.dumps(shared.sets[0].new))
    return Timed()


def _load(job: LoadModel, context: Context) -> Timed:
    version = version_of(job.model, job.settings, Hooks(), context)
    inputs = pickle.loads(Path(job.inputs).read_bytes())
    # It compiles a model of one node, so that OpenVINO's own start is neither timed nor weighed.
    device_precision(job.settings)
    reset_peak_memory()
    without_model = memory("VmRSS")
    stopwatch = Stopwatch()
    session = version.compiled()
    cpu, wall = stopwatch.cpu_and_wall_seconds()
    assert isinstance(session, OpenVino)
    session.run(inputs)
    _loaded.append(session)
    return Timed(cpu, wall, memory("VmHWM") - without_model)


def _take_turn(job: TakeTurn) -> Timed:
    times = []
    for _ in range(job.inferences):
        stopwatch = Stopwatch()
        _loaded[-1].infer_again()
        times.append(stopwatch.cpu_and_wall_seconds())
    return Timed(min(cpu for cpu, _ in times), min(wall for _, wall in times))
