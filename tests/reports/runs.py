"""Builds the records of runs, for the reports to be drawn from."""

from msgspec.structs import replace

from ovaction.gate.judge import conclude
from ovaction.records.changes import Change, GraphDifference, ModelDifference, OutputDrift, Ratio, TensorDrift, Timing
from ovaction.records.checks import Bound, GeneratedInputs, OutputCheck, Worst
from ovaction.records.results import Diagnosis, Operator
from ovaction.records.runs import Environment, Judged, Part, Removed, Run, Selection, Weakening
from ovaction.reports.coverage import operator_coverage

HOSTILE = [
    "a|b `c` <img src=x onerror=alert(1)> @all #1 ::error::é",
    "</script><script>window.pwned=1</script><!--",
    "]]></failure>&amp;\x00\x1b[31m\ufffe\udcff",
    "x\n::error::boom\r::warning::boom\n  ::stop-commands::t ##[error]boom",
    "`" * 200 + " <b>x</b> [link](https://example.com) www.example.com a@example.com",
    "```\n# heading\n</details>\n<!-- ovaction -->\\| :tada: $x$ **bold** [red]x[/red] \u202e ${data}",
]
BOUND = Bound(1e-3, 1e-7, "the default")
MATCH = OutputCheck("test_data_set_0", "y", "float32", (2, 3), True, BOUND, largest_error=1e-8, magnitude=6.0)
MISS = replace(
    MATCH,
    passed=False,
    differing=2,
    worst=Worst((1, 2), "6.0", "6.6"),
    largest_error=0.6,
    passing_atol=0.6,
    passing_rtol=0.091,
    histogram=(3, 1, 0, 0, 0, 2, 0, 0, 0, 0, 0),
)
NODE = Diagnosis("Its inputs are right and its output is wrong.", "block3/mod", "Mod", "t7", "node", 1, ("Try int32.",))
GENERATED = GeneratedInputs(7, {"input_ids": (1, 16)}, "onnxruntime 1.22")

RETRAINED = ModelDifference(
    outputs=(
        OutputDrift("logits", 0.032, "sample_1", top1_agreement=0.9996, by_set={"generated": 0.004, "sample_1": 0.032}),
        OutputDrift("features", 0.0, "generated", same=True),
    ),
    graph=GraphDifference(
        opsets={"ai.onnx": (13, 17)},
        operators={"Conv": (20, 21)},
        changed_weights=("fc.weight",),
        changed_weight_count=1,
        weight_count=42,
        first_moved="/fc/out",
        tensors=(TensorDrift("/conv/out", "Conv", 1, 0.0), TensorDrift("/fc/out", "Gemm", 49, 0.032)),
        traced_set="sample_1",
    ),
    sizes=(2**20, 2**21),
    set_count=2,
)
RESAVED = ModelDifference((OutputDrift("y", 0.0, same=True),), GraphDifference(), (1000, 1001), identical=True)
AS_FAST = Timing("measured", Ratio(1.01, 0.98, 1.04), 1.02, 0.9)


def passed(name="good", **changes):
    model = Judged("passed", "compare", id=name, device="CPU", precision="f32", verdict="ok", seconds=0.02)
    return replace(model, **{"checks": (MATCH,), "operators": (Operator("ai.onnx", "Neg", 17, 1),)} | changes)


def mismatch(name="wrong", verdict="failing", **changes):
    fields = {
        "status": "failed",
        "reason": "mismatch",
        "message": 'Output "y" has 2 of 6 values outside the bound.',
        "cause": "values differ",
        "checks": (MISS,),
        "verdict": verdict,
        "closes_gate": verdict != "known",
    }
    return passed(name, **fields | changes)


def unsupported(name="unheard", verdict="failing", **changes):
    fields = {
        "stage": "import",
        "reason": "unsupported-op",
        "message": "OpenVINO lacks custom::Unheard (1 node).",
        "cause": "custom::Unheard",
        "checks": (),
        "operators": (Operator("custom", "Unheard", 1, 1, True),),
    }
    return mismatch(name, verdict, **fields | changes)


def crashed(name="abort", verdict="failing", **changes):
    fields = {"status": "crashed", "stage": "compile", "reason": "crash", "message": "SIGABRT", "cause": "SIGABRT"}
    return mismatch(name, verdict, checks=(), **fields | changes)


def no_inputs(name="bare", **changes):
    return passed(name, **{"stage": "compile", "reason": "no-inputs", "checks": ()} | changes)


def change_of(timing=None, difference=None, **fields):
    measured = {
        "drift": difference and difference.drift,
        "size_ratio": difference and difference.sizes and difference.sizes[1] / difference.sizes[0],
        "time_ratio": timing and timing.time and timing.time.value,
        "memory_ratio": timing and timing.memory_ratio,
    }
    return Change(**{"token": "0123456789ab", "timing": timing, "difference": difference} | measured | fields)


def changed(name="retrained", **fields):
    change = change_of(**{"timing": AS_FAST, "difference": RETRAINED, "concerns": ("outputs",)} | fields)
    verdict = "changed" if change.concerns and not change.accepted else "ok"
    return passed(name, change=change, verdict=verdict, closes_gate=verdict == "changed")


def unchanged(name="same", **changes):
    return passed(name, status="skipped", stage="validate", unchanged=True, checks=(), operators=(), **changes)


def run_of(*models, **changes):
    run = Run(
        conclusion=conclude(models, changes.get("complete", True)),
        command=("ovaction", "run", "my models"),
        environment=Environment("1.0.0", "Some CPU", openvino="2026.5.1", devices={"CPU": "Some CPU"}),
        models=tuple(sorted(models, key=lambda model: (model.id, model.device))),
        coverage=operator_coverage(models, ["Abs", "Neg"]),
        seconds=1.23456,
    )
    return replace(run, **changes)


def mixed_run():
    """One model of each kind."""
    return run_of(
        passed(cached=True),
        passed("generated", generated=GENERATED, checks=(replace(MATCH, bound=Bound(0.002, 3e-5, "measured noise")),)),
        passed("vacuous", warnings=("An output of all zeros would pass.",)),
        passed("mended", verdict="fixed", note="In the baseline it failed at compare (mismatch)."),
        passed("wobbly", verdict="flaky", flaky=True),
        passed("left-alone", status="skipped", stage="validate", message="Too slow.", checks=(), operators=()),
        no_inputs(),
        mismatch("broke", "regressed", note="In the baseline it passed at compare.", diagnosis=NODE),
        unsupported(),
        crashed(),
        unsupported("expected", "known", xfail="Needs a custom kernel"),
        mismatch("shifted", "known", note="In the baseline it failed at compile (compile-error)."),
        baseline="baseline.json",
        notes=("The baseline is from another CPU.",),
        warnings=("A rule matches nothing.",),
        weakened=(Weakening("tolerance", "loosened", "atol rose from 1e-07 to 0.1"),),
        removed=(Removed("gone", "CPU", "f32"),),
    )


def changed_run():
    """One change of each kind."""
    slower = Timing("measured", Ratio(1.52, 1.45, 1.6), 2.0, 1.3, slower=True, larger=True)
    frozen = ('input "image": batch was dynamic, is now 1',)
    incomparable = ModelDifference(problem="No inputs suit both versions.")
    return run_of(
        changed(),
        changed("frozen", interface=frozen, concerns=("interface", "outputs"), difference=incomparable, timing=None),
        changed("heavy", timing=slower, concerns=("time", "memory"), difference=RESAVED),
        changed("resaved", concerns=(), difference=RESAVED, timing=Timing("too-quick")),
        changed("quantized", accepted=True, reason="int8 for the edge"),
        unchanged(),
        against="git:main (abc1234)",
    )


def merged_run():
    parts = (
        Part(
            ("ovaction", "run", "zoo", "--exclude=classifier"), Selection(("zoo",), (), ("classifier",)), "CPU", "f32"
        ),
        Part(("ovaction", "run", "zoo", "--precision", "bf16"), Selection(("zoo",)), "CPU", "bf16"),
    )
    return run_of(passed(), mismatch("classifier", precision="bf16"), parts=parts, command=(), precision=None)


def run_full_of(text):
    """Every string that a results file can hold is `text`."""
    check = replace(
        MISS, data_set=text, output=text, dtype=text, bound=Bound(1, 1, text), worst=Worst((0,), text, text)
    )
    fields = {
        "device": text,
        "message": text,
        "cause": text,
        "note": text,
        "xfail": text,
        "file": text,
        "warnings": (text,),
        "checks": (check, replace(check, problem=text)),
        "operators": (Operator(text, text, 1, 1, True),),
        "generated": GeneratedInputs(0, {text: (1,)}, text),
        "diagnosis": Diagnosis(text, text, text, text, "node", 1, (text,)),
    }
    models = [mismatch(text + verdict, verdict, **fields) for verdict in ("regressed", "failing", "known")]
    models += [passed(text + verdict, verdict=verdict, **fields) for verdict in ("ok", "fixed", "flaky")]
    models += [no_inputs(text, **fields), passed(text + "skipped", status="skipped", **fields), passed()]
    return run_of(
        *models,
        command=(text, text),
        selection=Selection((text,), (text,), (text,)),
        baseline=text,
        environment=Environment(text, text, text, text, text, text, text, {text: text}),
        revisions={text: text},
        notes=(text,),
        warnings=(text,),
        weakened=(Weakening(text, text, text),),
        removed=(Removed(text, text, "f32"),),
    )


def changes_full_of(text):
    """Likewise, for the fields that only a run against another side, a merge or a cancelled run fills."""
    outputs = (
        OutputDrift(text, 0.5, text, by_set={text: 0.5}),
        OutputDrift(text, problem=text),
        OutputDrift(text, same=True),
    )
    graph = GraphDifference(
        {text: (1, 2)}, {text: (1, 2)}, (text,), 1, 1, text, (TensorDrift(text, text, 1, 0.5),), text
    )
    fields = {
        "token": text,
        "interface": (text,),
        "difference": ModelDifference(outputs, graph, (1, 2), text, notes=(text,)),
        "timing": Timing("noisy", note=text),
    }
    generated = GeneratedInputs(0, {}, text, (text,), {text: text})
    models = [
        replace(changed(text, **fields), moved_from=text, computed_in=text, note=text),
        changed(text + "accepted", accepted=True, reason=text, **fields),
        mismatch(text + "undiagnosed", rule=(text,), generated=generated),
    ]
    part = Part((text, text, text), Selection((text,), (text,), (text,)), text, "f32")
    return run_of(*models, against=text, parts=(part, part), alerts=(text,), warnings=(text,), unfinished_ids=(text,))
