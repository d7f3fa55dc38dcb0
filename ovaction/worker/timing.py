"""A worker's part in timing: it keeps one model compiled, and runs it when it is told to."""

import contextlib
import functools
import os
import pickle
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from ovaction.protocol import ChooseInputs, Hooks, LoadModel, TakeTurn, Timed, TimingJob
from ovaction.worker.cases.fixed_sizes import with_fixed_sizes
from ovaction.worker.cases.shared_sets import SharedSets
from ovaction.worker.context import Context, memory, reset_peak_memory
from ovaction.worker.drivers.decoder import Driver
from ovaction.worker.drivers.recognise import recognise
from ovaction.worker.faults import fault_from
from ovaction.worker.runtimes.on_openvino import OpenVino, device_precision
from ovaction.worker.runtimes.version import version_of


class CpuStopwatch:
    def __init__(self) -> None:
        self._cpu = _cpu_time()
        self._wall = time.perf_counter()

    def read(self) -> Timed:
        wall = time.perf_counter() - self._wall
        return Timed(_cpu_time() - self._cpu, wall)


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


_PROMPT_TOKENS = 32
_LATER_TOKENS = 2
# Each runs the model that is loaded, and gives the time of that.
_loaded: list[Callable[[], Timed]] = []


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
    old, new = (
        with_fixed_sizes(version_of(plan.model, plan.settings, Hooks(), context)) for plan in (job.old, job.new)
    )
    if recognise(old) and recognise(new):
        # Decoders make their own prompt.
        for file in (job.old_file, job.new_file):
            Path(file).write_bytes(pickle.dumps(None))
        return Timed()
    shared = SharedSets(old, new)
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
    version = with_fixed_sizes(version_of(job.model, job.settings, Hooks(), context))
    inputs = pickle.loads(Path(job.inputs).read_bytes())
    # It compiles a model of one node, so that OpenVINO's own start is neither timed nor weighed.
    device_precision(job.settings)
    reset_peak_memory()
    without_model = memory("VmRSS")
    stopwatch = CpuStopwatch()
    session = version.compiled()
    compiling = stopwatch.read()
    assert isinstance(session, OpenVino)
    decoder = recognise(version, session) if inputs is None else None
    if decoder:
        _loaded.append(functools.partial(_decoded, Driver(decoder, session)))
        _loaded[-1]()
    else:
        session.run(inputs)
        _loaded.append(functools.partial(_time_of, session.infer_again))
    return replace(compiling, memory=memory("VmHWM") - without_model)


def _time_of(work: Callable[[], object]) -> Timed:
    stopwatch = CpuStopwatch()
    work()
    return stopwatch.read()


def _decoded(driver: Driver) -> Timed:
    """The first token costs arithmetic, and each later one a pass over the weights, so either can get slower alone."""
    longest = driver.decoder.longest or 2 * _PROMPT_TOKENS
    run, prompt = driver.start(), driver.seeded(min(_PROMPT_TOKENS, longest // 2))
    first = _time_of(lambda: (driver.encode(), run.feed([prompt])))
    later = [_time_of(lambda: run.feed([prompt[:1]])) for _ in range(_LATER_TOKENS)]
    return replace(_quickest(later), first_token=first)


def _take_turn(job: TakeTurn) -> Timed:
    times = [_loaded[-1]() for _ in range(job.inferences)]
    firsts = [timed.first_token for timed in times if timed.first_token]
    return replace(_quickest(times), first_token=_quickest(firsts) if firsts else None)


def _quickest(times: Sequence[Timed]) -> Timed:
    return Timed(min(timed.cpu_seconds for timed in times), min(timed.wall_seconds for timed in times))
