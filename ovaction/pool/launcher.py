"""The parent's end of the process that imports the libraries once and forks a worker on request."""

import contextlib
import errno
import json
import os
import re
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from ovaction.errors import RuntimeUnavailableError
from ovaction.trouble import MachineError, shortage_named_in

NUMBER = struct.Struct("q")
FORK = 0  # any other request is the id of a process to reap

QUIET = {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
# Compiling a small model is largely malloc and free. These keep freed memory in one piece, and at hand.
_MALLOC = {"mxfast": 0, "trim_threshold": 64 * 2**20, "mmap_threshold": 16 * 2**20}
_TUNED = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _MALLOC.items())}
_SECRET_NAME = re.compile(
    r"^(INPUT|ACTIONS|GITHUB|GIT_CONFIG)_|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|CONNECTION_STRING"
    r"|(^|_)((API)?KEY|PAT|JWT|SAS)(_|$)",
    re.IGNORECASE,
)
_URL_WITH_LOGIN = re.compile(r"://[^/]*@")
_BOOT = "import sys, json; sys.path[:] = json.loads(sys.argv[1]); from ovaction.worker.forker import main; main()"


class CacheAccess(msgspec.Struct, frozen=True):
    """Where workers keep what doesn't depend on OpenVINO."""

    folder: str  # that of the results
    size: int  # its limit, in bytes
    readable: bool = True


class Setup(msgspec.Struct, frozen=True):
    preload: tuple[str, ...] = ()
    first_on_path: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    memory_limit: int | None = None
    scratch: str | None = None
    nested: bool = False  # a worker's own helpers
    cache: CacheAccess | None = None


def without_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not _is_secret(name, value)}


def _is_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name) or _URL_WITH_LOGIN.search(value))


class Launcher:
    """Not multiprocessing's forkserver, which imports the caller's script again and shares its environment."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._control, theirs = socket.socketpair()
        path = [*setup.first_on_path, *map(str, sys.path), str(Path(__file__).parents[2])]
        arguments = [json.dumps(path), json.dumps(msgspec.to_builtins(setup)), str(theirs.fileno())]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I" if sys.flags.isolated else "-P", "-c", _BOOT, *arguments],
                env=_TUNED | without_secrets(os.environ) | QUIET | setup.environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                # Its own group: Ctrl-C reaches the parent alone, and one kill ends every worker and helper.
                start_new_session=not setup.nested,
            )

    def fork(self, descriptors: Sequence[int]) -> int:
        return self._ask(FORK, descriptors)

    def reap(self, pid: int) -> int:
        """Kills the worker if it still lives, and gives its exit code; negative for a signal."""
        return self._ask(pid, ())

    def close(self) -> None:
        self._control.close()
        if self._process.returncode is None:
            self._kill()
            self._process.wait()
        if self._process.stderr:
            self._process.stderr.close()

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()

    def _ask(self, request: int, descriptors: Sequence[int]) -> int:
        with contextlib.suppress(ConnectionError):
            socket.send_fds(self._control, [NUMBER.pack(request)], descriptors)
            if reply := self._control.recv(NUMBER.size, socket.MSG_WAITALL):
                return int(NUMBER.unpack(reply)[0])
        self._kill()
        last_words = self._process.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]
        shortage = shortage_named_in(last_words)
        if shortage and shortage != errno.ENOMEM:
            raise MachineError(shortage, "starting a worker")
        raise RuntimeUnavailableError(
            f"Workers can't be started: {last_words or f'exit code {self._process.returncode}'}. "
            "Check that onnx and openvino can be imported, and that the machine has memory left."
        )
