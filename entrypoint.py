"""The image's entry point: the command line with arguments, and the Action with none under GitHub Actions."""

import contextlib
import ctypes
import os
import signal
import sys

PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
PR_SET_DUMPABLE = 4


def main() -> int:
    is_action = len(sys.argv) == 1 and os.environ.get("GITHUB_ACTIONS") == "true"
    if is_action:
        # Workers run as the same user, who could otherwise read the tokens in this process's /proc/PID/environ.
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    if os.getpid() == 1:
        stay_behind_as_init()
    # The image starts us with -I. Child processes too must import nothing from the checkout or the job's PYTHONPATH.
    if sys.flags.isolated:
        for name in ("PYTHONPATH", "PYTHONHOME"):
            os.environ.pop(name, None)
        os.environ.update(PYTHONSAFEPATH="1", PYTHONNOUSERSITE="1")
    if not os.access("/tmp", os.W_OK):
        os.environ.setdefault("TMPDIR", "/dev/shm")  # all that `docker run --read-only` leaves writable
    if is_action:
        from ovaction import action

        return action.main()
    from ovaction import cli

    return cli.main()


def stay_behind_as_init() -> None:
    """Returns in a child. PID 1 gets no signal that it doesn't ask for, and inherits every orphan."""
    awaited = {*PASSED_ON, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    child = os.fork()
    if child == 0:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, awaited)
        return
    while True:
        received = signal.sigwait(awaited)
        if received in PASSED_ON:
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, received)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                os._exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    sys.exit(main())
