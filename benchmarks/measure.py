"""Times a command, and watches the memory of its first process."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

OVACTION = [sys.executable, "-m", "ovaction"]


@dataclass
class Measured:
    seconds: float
    peak: int  # bytes; not of its children
    code: int
    output: str


def measure(command, **popen):
    with tempfile.TemporaryFile("w+") as log:
        started, peaks, ended = time.perf_counter(), [0], threading.Event()
        process = subprocess.Popen([str(word) for word in command], stdout=log, stderr=subprocess.DEVNULL, **popen)

        def watch():
            while not ended.wait(0.05):
                try:
                    peaks.extend(
                        map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()))
                    )
                except OSError:
                    return

        threading.Thread(target=watch, daemon=True).start()
        code = process.wait()
        seconds = time.perf_counter() - started
        ended.set()
        log.seek(0)
        return Measured(seconds, max(peaks) * 1024, code, log.read())


def models_of(out):
    return json.loads((out / "results.json").read_text())["models"]


def seconds_of(*arguments, path=None):
    """Of an ovaction command, with an empty cache. `path` holds another revision's package."""
    environment = os.environ | ({"PYTHONPATH": path} if path else {})
    with tempfile.TemporaryDirectory() as folder:
        done = measure([*OVACTION, *arguments, "--cache-dir", "cache"], cwd=folder, env=environment)
    if done.code not in (0, 1):
        sys.exit(f"ovaction {arguments[0]} {arguments[1]} gave no verdict.")
    return done.seconds


def check_out(revision, folder):
    archive = subprocess.check_output(["git", "archive", revision], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
