"""Times a run of each model against the last release without the ways of running, each with an empty cache.

    python benchmarks/usage.py [--rounds 3] SOURCE...

Exits with 1 if a ratio is over 1.3. A zoo with test data should read 1.0, since it is spared those ways.
"""

import argparse
import compileall
import statistics
import sys
import tempfile
from pathlib import Path

from measure import check_out, seconds_of

BEFORE, LIMIT = "072215e", 1.3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=lambda path: Path(path).absolute())
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as earlier:
        check_out(BEFORE, earlier)
        compileall.compile_dir(f"{earlier}/ovaction", quiet=1)
        for source in args.sources:
            rounds = [(seconds_of("run", source, path=earlier), seconds_of("run", source)) for _ in range(args.rounds)]
            was, now = map(statistics.median, zip(*rounds, strict=True))
            ratios.append(now / was)
            print(f"{source.name}: {was:.2f} s at {BEFORE}, {now:.2f} s now: {ratios[-1]:.2f} times", flush=True)
    return max(ratios) > LIMIT


if __name__ == "__main__":
    sys.exit(main())
