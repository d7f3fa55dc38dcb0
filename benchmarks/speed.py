"""speed.py ZOO [ROUNDS]: ovaction against pytest, pytest-xdist and the floor, in turns, as medians.

Every model of the zoo needs test data. It also checks that ovaction and the bare loop pass the same models.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from measure import OVACTION, measure, models_of

from ovaction.pool.machine import cpu_name, usable_cores

HERE = Path(__file__).resolve().parent
XDIST, FLOOR = "pytest-xdist", "floor: a bare loop, divided by the cores"


def git(folder, *arguments):
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com", "-c", "gc.auto=0"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def one_round(zoo, work, cores):
    """Yields each case's name and its measurement."""
    cache, out, clone, baseline = work / "cache", work / "out", work / "clone", work / "baseline.json"

    def ovaction(source, *flags, empty_cache, cwd=work):
        if empty_cache:
            shutil.rmtree(cache, ignore_errors=True)
        measured = measure([*OVACTION, "run", source, "--cache-dir", cache, "--out", out, *flags], cwd=cwd)
        assert measured.code in ((0,) if flags else (0, 1)), measured.output[-2000:]
        return measured

    def pytest(*flags):
        command = [sys.executable, "-m", "pytest", HERE / "plain_tests.py", "-c", os.devnull, "--rootdir", HERE]
        measured = measure(
            [*command, "-q", "--tb=no", "-p", "no:cacheprovider", *flags], env=os.environ | {"ZOO": str(zoo)}
        )
        assert measured.code in (0, 1), measured.output[-2000:]
        return measured

    yield "ovaction, empty cache, no baseline", ovaction(zoo, empty_cache=True)
    passed = {model["id"] for model in models_of(out) if model["status"] == "passed"}
    measure([*OVACTION, "baseline", out, "--to", baseline])
    yield XDIST, pytest("-n", cores)
    yield "ovaction, empty cache, against its baseline", ovaction(zoo, "--baseline", baseline, empty_cache=True)

    shutil.rmtree(clone, ignore_errors=True)
    shutil.copytree(zoo, clone, copy_function=shutil.copyfile)
    os.sync()
    yield "ovaction, unchanged, in a fresh checkout", ovaction(clone, "--baseline", baseline, empty_cache=False)
    never_cached = [model["id"] for model in models_of(out) if not model["cached"]]
    git(clone, "init", "--initial-branch=main")
    git(clone, "add", "--all")
    git(clone, "commit", "--message=The zoo")
    changed = min(passed)
    with (clone / changed).open("ab") as model:
        model.write(b"\x32\x01!")  # a doc_string
    yield "ovaction, one model changed", ovaction(clone, "--baseline", baseline, empty_cache=False)
    ran = {model["id"] for model in models_of(out) if not model["cached"]}
    assert ran == {changed, *never_cached}
    in_git = ovaction(".", "--against", "git:main", empty_cache=True, cwd=clone)
    yield "ovaction, one model changed, empty cache, against git", in_git
    assert [model["id"] for model in models_of(out) if not model["unchanged"]] == [changed]

    loop = measure([sys.executable, HERE / "plain.py", zoo])
    assert set(loop.output.splitlines()) == passed, set(loop.output.splitlines()) ^ passed
    loop.seconds /= cores
    yield FLOOR, loop
    yield "pytest", pytest()


def main(zoo, rounds="3"):
    cores, runs = usable_cores(), defaultdict(list)
    with tempfile.TemporaryDirectory() as work:
        for _ in range(int(rounds)):
            for name, measured in one_round(Path(zoo).resolve(), Path(work), cores):
                print(f"{name}: {measured.seconds:.2f} s", file=sys.stderr)
                runs[name].append(measured)
    seconds = {name: statistics.median(run.seconds for run in measured) for name, measured in runs.items()}
    print(f"{cpu_name()}, {cores} cores, median of {rounds}\n")
    print("| case | seconds | of pytest-xdist | of the floor | parent's peak |\n| --- | --- | --- | --- | --- |")
    for name, median in sorted(seconds.items()):
        peak = f"{max(run.peak for run in runs[name]) / 1e6:.0f} MB" if name.startswith("ovaction") else ""
        print(f"| {name} | {median:.2f} | {median / seconds[XDIST]:.3f} | {median / seconds[FLOOR]:.2f} | {peak} |")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
