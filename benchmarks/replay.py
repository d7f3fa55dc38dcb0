"""replay.py REVISION WORK [CASE ...]: checks that a refactoring changed no result.

Runs the same zoos through that revision and through the working folder, and prints where the two results.json differ,
times aside. WORK keeps the zoos and the revision's results for the next time. The cases are `corpus`, `real`,
`labelled`, `decoders`, and the groups of ../shared/cases.py and ../shared/changes.py. A field that the revision doesn't
write is no difference, and neither is one that $IGNORE names.
"""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import check_out

CHECKOUT = Path(__file__).resolve().parent.parent
SHARED = CHECKOUT.parent / "shared"
ZOO_GROUPS = ("core", "external", "layouts", "ordinary", "generated", "corners", "faults")
CHANGE_GROUPS = ("checks", "outputs", "hidden", "unreached", "small-parts")
CONFIGURED = ("labelled", "decoders")
FLAGS = {"corners": ["--corners"], "small-parts": ["--max-drift", "0.01"]}
# What the clock and the machine's load decide, and the command, which names a temporary cache.
TIMES = {"seconds", "stage_seconds", "inference_seconds", "peak_memory", "memory_growth", "timing", "command"}
TIMES |= {"time_ratio", "memory_ratio"}
IGNORED = TIMES | set(os.environ.get("IGNORE", "").split())


def recipe(case):
    """The command that writes the case into a folder, and the arguments that run it there."""
    if case in ZOO_GROUPS:
        return [SHARED / "cases.py", "write", case, "."], ["zoo", "--timeout", "20", "--memory-limit", "2G"]
    if case in CHANGE_GROUPS:
        return [SHARED / "changes.py", "write", case, "."], ["after", "--against", "before"]
    if case in CONFIGURED:
        return [SHARED / f"{case}.py", "write", "."], ["after", "--against", "before"]
    return [CHECKOUT / "benchmarks/fetch_zoo.py", case, "zoo"], ["zoo"]


def results(code, folder, arguments):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-P", "-m", "ovaction", "run", *arguments, "--cache-dir", cache, "--out", "out"]
        done = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(code)}, capture_output=True)
    assert done.returncode in (0, 1), done.stderr.decode()
    run = json.loads((folder / "out/results.json").read_text())
    return run | {"models": {model["id"]: model for model in run["models"]}}


def repeatable(model):
    """Without what differs between two runs of one revision: random outputs, and OpenVINO's count of nodes."""
    if any(check.get("unstable") for check in model["checks"]):
        return model | {"checks": len(model["checks"]), "message": ""}
    return model | {"message": re.sub(r"(?<=Operation name: )(\w+)_\d+", r"\1", model["message"])}


def differences(old, new, path):
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() - IGNORED:
            yield from differences(old[key], new.get(key, "(missing)"), f"{path} {key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    elif old != new and not (isinstance(old, float) and isinstance(new, float) and math.isclose(old, new)):
        yield f"{path}: was {old!r:.300}, is {new!r:.300}"


def replay(case, revision, work):
    folder, released = work / case, work / revision
    write, arguments = recipe(case)
    arguments += FLAGS.get(case, [])
    if not folder.exists():
        folder.mkdir(parents=True)
        subprocess.run([sys.executable, *write], cwd=folder, check=True)
    if not released.exists():
        released.mkdir()
        check_out(revision, released)
    kept = folder / f"{revision}.json"
    if not kept.exists():
        kept.write_text(json.dumps(results(released, folder, arguments)))
    old, new = json.loads(kept.read_text()), results(CHECKOUT, folder, arguments)
    for run in (old, new):
        run["models"] = {name: repeatable(model) for name, model in run["models"].items()}
    added = [f"{case}: {name} is new" for name in new["models"].keys() - old["models"].keys()]
    return sorted([*differences(old, new, case), *added])


def main(revision, work, *cases):
    differing = 0
    for case in cases or (*ZOO_GROUPS, *CHANGE_GROUPS, *CONFIGURED, "real", "corpus"):
        found = replay(case, revision, Path(work).resolve())
        print("\n".join(found) or f"{case}: the same", flush=True)
        differing += len(found)
    sys.exit(bool(differing))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
