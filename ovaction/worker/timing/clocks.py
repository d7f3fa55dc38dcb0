"""The CPU time and the wall time of a piece of work."""

import contextlib
import os
import time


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
