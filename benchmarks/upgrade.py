"""upgrade.py ZOO RELEASE: what `--against openvino:RELEASE` finds and costs, beside one cold run and a baseline."""

import shutil
import sys
import tempfile
from pathlib import Path

from measure import OVACTION, measure, models_of


def main(zoo, release):
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)

        def run(*flags):
            return measure([*OVACTION, "run", Path(zoo).resolve(), "--cache-dir", "cache", *flags], cwd=work)

        def cold(*flags):
            shutil.rmtree(work / "cache/results", ignore_errors=True)
            return run(*flags)

        def regressed():
            return sorted(model["id"] for model in models_of(work / "ovaction-report") if model["closes_gate"])

        run("--openvino", release, "--include", "test_abs/")  # the install is not timed
        alone = cold()
        both = cold("--against", f"openvino:{release}")
        by_sides = regressed()
        run("--openvino", release, "--explain-budget", "0")
        measure([*OVACTION, "baseline", "ovaction-report", "--to", "old.json"], cwd=work)
        run("--baseline", "old.json")
        assert regressed() == by_sides, set(regressed()) ^ set(by_sides)
    print("\n".join(by_sides))
    ratio = both.seconds / alone.seconds
    print(f"One cold run: {alone.seconds:.1f} s. Both releases: {both.seconds:.1f} s, {ratio:.2f} times.")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
