"""Times a change through the command line, `Runner` and the Action, and then each command on its results.

    python benchmarks/interfaces.py FOLDER...

Each folder has `before`, `after` and an `ovaction.toml`, as tasks_on_real_models.py leaves them under `runs`. Every
time is a share of the command line's with an empty cache. Exits with 1 if the three give other verdicts, or if one
takes over 1.2 times as long.
"""

import os
import socket
import sys
import tempfile
from pathlib import Path

from measure import OVACTION, measure, models_of

LIMIT = 1.2
RUNNER = "import ovaction, sys; ovaction.Runner('after', against='before').run(out=sys.argv[1])"
ENTRYPOINT = Path(__file__).parents[1] / "entrypoint.py"


def as_a_push(scratch, api):
    """Such a job asks GitHub nothing."""
    (scratch / "event.json").write_text("{}")
    inputs = {"MODELS": "after", "AGAINST": "before", "COMMENT": "never", "OUTPUT-DIR": f"{scratch.name}/action"}
    job = {"ACTIONS": "true", "EVENT_NAME": "push", "EVENT_PATH": f"{scratch}/event.json", "REPOSITORY": "org/zoo"}
    job |= {"API_URL": api, "SERVER_URL": api, "OUTPUT": f"{scratch}/outputs", "STEP_SUMMARY": f"{scratch}/summary"}
    return {f"INPUT_{key}": value for key, value in inputs.items()} | {f"GITHUB_{key}": job[key] for key in job}


def timed(folder, scratch, api):
    def seconds(command, cache="cli", **variables):
        environment = os.environ | {"XDG_CACHE_HOME": f"{scratch}/cache-{cache}"} | variables
        done = measure(command, cwd=folder, env=environment)
        assert done.code in (0, 1), (command, done.output)
        return done.seconds

    run, out = [*OVACTION, "run", "after", "--against", "before", "--out"], scratch / "cli"
    times = {
        "run": seconds([*run, out]),
        "Runner": seconds([sys.executable, "-c", RUNNER, scratch / "runner"], "runner"),
        "Action": seconds([sys.executable, ENTRYPOINT], "action", **as_a_push(scratch, api)),
        "again": seconds([*run, scratch / "again"]),
        "validate": seconds([*OVACTION, "validate", "after", "--out", scratch / "validated"]),
        "baseline": seconds([*OVACTION, "baseline", out, "--to", scratch / "baseline.json"]),
        "merge": seconds([*OVACTION, "merge", out, "--out", scratch / "merged"]),
        "tune": seconds([*OVACTION, "tune", out]),
    }
    verdicts = {tuple(model["verdict"] for model in models_of(scratch / way)) for way in ("cli", "runner", "action")}
    return times, len(verdicts) == 1


def main(*folders):
    misses = False
    for folder in (Path(name).resolve() for name in folders):
        with tempfile.TemporaryDirectory(dir=folder) as scratch, socket.create_server(("127.0.0.1", 0)) as unused:
            times, agree = timed(folder, Path(scratch), f"http://127.0.0.1:{unused.getsockname()[1]}")
        whole = times.pop("run")
        shares = ", ".join(f"{name} {seconds / whole:.2f}" for name, seconds in times.items())
        print(f"{folder}: {whole:.1f} s; {shares}{'' if agree else '; OTHER VERDICTS'}", flush=True)
        misses |= not agree or max(times["Runner"], times["Action"]) > LIMIT * whole
    return int(misses) if folders else __doc__


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
