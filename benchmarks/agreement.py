"""Usage: agreement.py CORPUS RESULTS. Checks that Runner and pytest say of every model what the command line said.

RESULTS is the results.json of `ovaction run CORPUS` with the default settings. No result comes from a cache.
"""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from xml.etree import ElementTree

from ovaction import ModelResult, Runner
from ovaction.reports.folder import read_results
from ovaction.reports.junit import case_outcomes


def verdicts(models: Iterable[ModelResult]) -> dict[str, object]:
    return {model.id: (model.status, model.stage, model.reason, model.verdict) for model in models}


def gist(kind: str, message: str) -> tuple[str, str]:
    """Up to its colon, a failure's message is its reason and stage. pytest has no kind of its own for a crash."""
    return "failure" if kind == "error" else kind, message.removeprefix("Failed: ").partition(":")[0]


def tests_of(models: Iterable[ModelResult]) -> dict[str, object]:
    return {
        f"{test}[{model.id}]": gist(outcome.kind, outcome.message)
        for model in models
        for test, outcome in zip(("import", "execution"), case_outcomes(model), strict=True)
    }


def from_pytest(corpus: Path) -> dict[str, object]:
    options = [f"--model-zoo={corpus}", "--model-zoo-no-cache", "--junitxml=junit.xml", "-n", "2", "--tb=no", "-qq"]
    done = subprocess.run([sys.executable, "-m", "pytest", *options], capture_output=True, text=True)
    if done.returncode not in (0, 1):
        sys.exit(done.stdout + done.stderr)
    found: dict[str, object] = {}
    for case in ElementTree.parse("junit.xml").iter("testcase"):
        ending = next(iter(case), ElementTree.Element("passed"))
        found[case.attrib["name"]] = gist(ending.tag, ending.get("message", ""))
    return found


def agree(door: str, expected: Mapping[str, object], got: Mapping[str, object]) -> bool:
    differing = sorted(name for name in {*expected, *got} if expected.get(name) != got.get(name))
    for name in differing:
        print(f"{name}: the command line says {expected.get(name)}, and {door} {got.get(name)}")
    print(f"{door}: {len(differing):,} of {len(expected):,} differ", flush=True)
    return bool(expected) and not differing


def main(corpus: Path, results: Path) -> int:
    models = read_results(results).models
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("ovaction.toml").write_text('cache-dir = "cache"\nexplain-budget = 0\n')
        runner_agrees = agree("Runner", verdicts(models), verdicts(Runner(corpus, no_cache=True).run().models))
        pytest_agrees = agree("pytest", tests_of(models), from_pytest(corpus))
    return 0 if runner_agrees and pytest_agrees else 1


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(*(Path(argument).absolute() for argument in sys.argv[1:])))
