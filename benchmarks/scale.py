"""scale.py CORPUS: the time a model and the parent's memory, on the corpus and on ten distinct copies of it."""

import shutil
import sys
import tempfile
from pathlib import Path

from measure import OVACTION, measure, models_of


def copies(corpus, zoo, count):
    for number in range(count):
        copy = shutil.copytree(corpus, zoo / str(number))
        for path in copy.rglob("*.onnx"):
            with path.open("ab") as model:
                model.write(b"\x32\x01" + str(number).encode())  # a doc_string, so that no two share a cache entry
    return zoo


def main(corpus):
    print("| models | cache | ms a model | of the first | parent's peak |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        work, first = Path(folder), {}
        for count in (1, 10):
            zoo, out = copies(corpus, work / f"zoo{count}", count), work / "out"
            for cache in ("empty", "full"):
                # Expected failures aren't confirmed, as against a baseline.
                flags = ["--cache-dir", work / f"cache{count}", "--out", out, "--xfail", "."]
                run = measure([*OVACTION, "run", zoo, *flags], cwd=work)
                assert run.code == 0, run.output[-2000:]
                each = run.seconds / (models := len(models_of(out)))
                ratio = each / first.setdefault(cache, each)
                print(
                    f"| {models:,} | {cache} | {each * 1e3:.2f} | {ratio:.2f} | {run.peak / 1e6:.0f} MB |", flush=True
                )


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
