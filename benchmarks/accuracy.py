"""How true the verdicts on generated inputs are.

accuracy.py seeds ZOO [COUNT]   runs a zoo without test data on 20 seeds
accuracy.py stripped CORPUS     runs a zoo with its test data and without, and compares; then with --corners
accuracy.py weights MINILM      records MiniLM, then scales each attention matrix by 1.05 in turn
accuracy.py cost MINILM OTHER RELEASE [ROUNDS]
                                times MiniLM with the ovaction command at the absolute path OTHER, with this one,
                                and then with this one on another release of OpenVINO
"""

import shutil
import statistics
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
from measure import OVACTION, measure, models_of
from onnx import numpy_helper


def run(work, zoo, *flags):
    command = [*OVACTION, "run", zoo, "--cache-dir", "cache", "--out", "out", "--explain-budget", 0, *flags]
    done = measure(command, cwd=work)
    assert done.code in (0, 1), done.output
    return {model["id"]: model for model in models_of(work / "out")}


def outcome(model):
    return model["reason"] or "compared and passed"


def seeds(work, zoo, count="20"):
    outcomes, used = defaultdict(Counter), defaultdict(float)
    for seed in range(int(count)):
        for name, model in run(work, zoo, "--seed", seed).items():
            outcomes[name][outcome(model)] += 1
            checks = [check for check in model["checks"] if check.get("passing_atol")]
            shares = [check["passing_atol"] / check["bound"]["atol"] for check in checks]
            used[name] = max([used[name], *shares])
    for name, counts in outcomes.items():
        print(f"{name}: {dict(counts)}; at worst {used[name]:.0%} of the atol was needed")


def stripped(work, corpus):
    truth = run(work, corpus)
    bare = shutil.copytree(corpus, work / "bare", ignore=shutil.ignore_patterns("test_data_set_*"))
    for flags in ([], ["--corners"]):
        print("With --corners" if flags else "By default")
        found = run(work, bare, *flags)
        for group in ("compared and passed", "mismatch"):
            names = [name for name, model in truth.items() if outcome(model) == group]
            counts = Counter(outcome(found[name]) for name in names)
            print(f"  With test data, {len(names)} {group}. Without: {dict(counts)}")
        for name, model in found.items():
            if model["status"] != "passed" and truth[name]["status"] == "passed":
                print(f"    red: {name}: {model['message']}")


def cost(work, minilm, other, release, rounds="3"):
    """The second OpenVINO is installed beforehand, by a run on a model that has nothing in common with MiniLM."""
    for zoo in ("zoo", "tiny"):
        (work / zoo).mkdir()
    shutil.copyfile(minilm, work / "zoo/model.onnx")
    tiny = '<ir_version: 9, opset_import: ["": 18]> tiny (float[2] x) => (float[2] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(tiny), work / "tiny/model.onnx")
    timings = defaultdict(list)

    def timed(case, command, cache, *flags):
        done = measure([*command, "run", "zoo", "--cache-dir", cache, "--out", "out", *flags], cwd=work)
        assert done.code == 0, done.output
        assert outcome(models_of(work / "out")[0]) == "compared and passed"
        timings[case].append(done.seconds)

    for number in range(int(rounds)):
        ours, second = f"cache-{number}", ["--openvino", release]
        installed = measure([*OVACTION, "run", "tiny", "--cache-dir", ours, "--out", "out", *second], cwd=work)
        assert installed.code == 0, installed.output
        timed("the other ovaction, nothing cached", [other], f"other-cache-{number}")
        timed("this one, nothing cached", OVACTION, ours)
        timed(f"this one, then on OpenVINO {release}", OVACTION, ours, *second)
        shutil.rmtree(work / ours)
    before = None
    for case, seconds in timings.items():
        median = statistics.median(seconds)
        print(f"{case}: {median:.2f} s" + (f", {median / before:.2f} of the line above" if before else ""))
        before = median


def weights(work, minilm):
    path = work / "zoo/model.onnx"
    path.parent.mkdir()
    shutil.copyfile(minilm, path)
    measure([*OVACTION, "record", "zoo", "--cache-dir", "cache"], cwd=work)
    print("unchanged:", outcome(run(work, "zoo")["model.onnx"]))
    model, outcomes = onnx.load(path), Counter()
    read = {node.input[1] for node in model.graph.node if node.op_type == "MatMul" and "attention" in node.name}
    for matrix in (tensor for tensor in model.graph.initializer if tensor.name in read):
        original = numpy_helper.to_array(matrix)
        matrix.raw_data = (original * np.float32(1.05)).tobytes()
        onnx.save(model, path)
        outcomes[outcome(run(work, "zoo")["model.onnx"])] += 1
        matrix.raw_data = original.tobytes()
    print("one attention matrix scaled:", dict(outcomes))


MODES = {mode.__name__: mode for mode in (seeds, stripped, cost, weights)}

if __name__ == "__main__":
    match sys.argv[1:]:
        case [name, source, *more] if name in MODES:
            with tempfile.TemporaryDirectory() as folder:
                MODES[name](Path(folder), Path(source).resolve(), *more)
        case _:
            sys.exit(__doc__)
