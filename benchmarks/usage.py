"""Times a run of each model with the ways of running against one with `--usage none`, each with an empty cache.

    python benchmarks/usage.py [--rounds 3] SOURCE...

Exits with 1 if a ratio is over 1.3. A zoo with test data should read 1.0, since it is spared those ways.
"""

import argparse
import statistics
import sys
from pathlib import Path

from measure import seconds_of

LIMIT = 1.3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=lambda path: Path(path).absolute())
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    ratios = []
    for source in args.sources:
        rounds = [(seconds_of("run", source, "--usage", "none"), seconds_of("run", source)) for _ in range(args.rounds)]
        without, usual = map(statistics.median, zip(*rounds, strict=True))
        ratios.append(usual / without)
        print(f"{source.name}: {without:.2f} s with none, {usual:.2f} s by default: {ratios[-1]:.2f} times", flush=True)
    return max(ratios) > LIMIT


if __name__ == "__main__":
    sys.exit(main())
