"""Imports the libraries once, then forks a worker on request. It never compiles, which would make forking unsafe."""

import contextlib
import errno
import fcntl
import gc
import importlib
import json
import os
import resource
import signal
import socket
import sys
import traceback
from multiprocessing.connection import Connection
from typing import NoReturn

import msgspec

from ovaction.pool.launcher import FORK, NUMBER, Setup
from ovaction.protocol import Idle
from ovaction.worker.faults import Shortage


def main() -> None:
    setup = msgspec.convert(json.loads(sys.argv[2]), Setup)
    control = socket.socket(fileno=int(sys.argv[3]))
    gc.disable()
    # OpenVINO's converter is slow to import, isn't used here, and is the part that sends telemetry.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    for module in ("ovaction.worker.serve", *setup.preload):
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A runtime may keep each of a model's data files open.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    while True:
        request, descriptors, flags, _ = socket.recv_fds(control, NUMBER.size, 4)
        if flags & socket.MSG_CTRUNC:
            sys.exit(os.strerror(errno.EMFILE))
        if not request:
            os._exit(0)
        (pid,) = NUMBER.unpack(request)
        if pid == FORK:
            reply = os.fork()
            if reply == 0:
                control.close()
                _become_worker(setup, *descriptors)
        else:
            os.kill(pid, signal.SIGKILL)
            reply = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        for descriptor in descriptors:
            os.close(descriptor)
        control.sendall(NUMBER.pack(reply))


def _become_worker(setup: Setup, channel: int, log: int, lifeline: int, stage_file: int) -> NoReturn:
    try:
        os.dup2(log, 1)
        os.dup2(log, 2)
        # The kernel ends the worker with SIGIO when the parent's end closes, even inside native code.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        # When memory runs out, a worker should go before the parent, which can still write the reports.
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
        if setup.memory_limit:
            # RLIMIT_AS would count address space that healthy models reserve and never use.
            resource.setrlimit(resource.RLIMIT_DATA, (setup.memory_limit, resource.getrlimit(resource.RLIMIT_DATA)[1]))
        _serve(Connection(channel), setup, stage_file)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(1)


def _serve(channel: Connection, setup: Setup, stage_file: int) -> None:
    from ovaction.worker.serve import serve

    try:
        serve(channel, setup, stage_file)
    except Shortage as shortage:
        channel.send_bytes(msgspec.msgpack.encode(Idle(spent=True, shortage=shortage.number)))
