"""Builds the records of runs, for the reports to be drawn from."""

from msgspec.structs import replace

from ovaction.gate.judge import conclude
from ovaction.records.changes import (
    Change,
    GraphDifference,
    LostSets,
    ModelDifference,
    OutputDrift,
    PortChange,
    Ratio,
    SideFileChange,
    TensorDrift,
    Timing,
)
from ovaction.records.checks import Bound, GeneratedInputs, OutputCheck, Worst
from ovaction.records.decoding import Continuation, Decoding
from ovaction.records.quality import BrokenSample, ClassTally, Quality
from ovaction.records.results import Diagnosis, Finding, Operator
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
FROZEN = PortChange("input", "image", "axis", True, "dynamic", "1", "batch")
LOST = LostSets(2, "generated inputs, other sizes (seed 0)", {"input_ids": (1, 20)}, "Reshape: 20 doesn't fit 16.")
CLASS_LOST = Quality(
    "accuracy",
    1197,
    0.929,
    classes=(ClassTally("seven", 120, 118, 99), ClassTally("eight", 110, 55, 90)),
    old=0.885,
    low=0.027,
    high=0.061,
    direction="worse",
    fixed=98,
    broke=45,
    worse_classes=("eight",),
    broken=(BrokenSample("eight/12.png", "eight", "eight", "three"),),
    max_drop=0.01,
    compared_with="other-side",
    outputs=("logits",),
)
BETTER = replace(CLASS_LOST, direction="better", worse_classes=())
DECODED = Decoding(True, 0.0213, 0.925, (Continuation("The cat", " sat on the", (" mat", "."), ("\n", " dog")),))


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


def labelled(name="classifier", quality=CLASS_LOST, **fields):
    model = changed(name, **{"concerns": () if quality.passes else ("quality",)} | fields)
    return replace(model, quality=quality)


def moved(output, **fields):
    return ModelDifference((output,), set_count=4, **fields)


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
        changed(
            "frozen",
            interface=frozen,
            ports=(FROZEN,),
            concerns=("interface", "outputs"),
            difference=incomparable,
            timing=None,
        ),
        changed("heavy", timing=slower, concerns=("time", "memory"), difference=RESAVED),
        changed("resaved", concerns=(), difference=RESAVED, timing=Timing("too-quick")),
        changed("quantized", accepted=True, reason="int8 for the edge"),
        unchanged(),
        against="git:main (abc1234)",
    )


def nine_changes():
    """The kinds that a pull request meets most, with the longest words for each."""
    unsure = replace(BETTER, samples=60, new=0.85, low=-0.09, high=0.02, direction="unsure", samples_needed=900)
    tokenizer = SideFileChange("tokenizer.json", "truncation.max_length: was 512, is 8")
    slower = Timing("measured", Ratio(1.05, 1.0, 1.1), 1.0, first_token=Ratio(1.9, 1.8, 2.0), slower=True)
    dead = Finding("drift", "boxes", 1.0, True, "column 4", "generated inputs (seed 0)", "is now always 0")
    aimed = OutputDrift("y", 0.4, "aimed inputs, values around 6", only_aimed=True)
    old_miss, new_miss = replace(MISS, output="a"), replace(MISS, output="b", worst=Worst((1,), "-1200.0", "12.0"))
    return run_of(
        labelled(),
        labelled("few-samples", replace(unsure, fixed=2, broke=4)),
        changed("embedder", concerns=("side-files",), side_files=(tokenizer,), difference=None, timing=None),
        replace(changed("llm", concerns=("outputs", "time"), timing=slower), decoding=DECODED),
        replace(changed("detector", difference=moved(OutputDrift("boxes", 0.0009)), max_drift=0.01), findings=(dead,)),
        changed("relu6", difference=moved(aimed), timing=Timing("too-quick")),
        changed("baked", difference=ModelDifference(problem="It fails.", lost=LOST), timing=None),
        changed("served/2", replaces="served/1"),
        mismatch(
            "two-outputs", "regressed", checks=(old_miss, new_miss), regressed_check=new_miss, note="It got worse."
        ),
        against="git:main (abc1234)",
    )


def rarer_changes():
    """The other kinds, and the changes that pass."""
    same = OutputDrift("y", 0.0, same=True)
    perplexity = Quality("perplexity", 40, 23.4, old=23.3, low=0.02, high=0.2, direction="no-worse", max_drop=0.01)
    agreement = Finding("label agreement", "label", 0.9996, is_share=True)
    int8 = replace(CLASS_LOST, new=0.8, worse_classes=(), low=-0.1, high=-0.07, compared_with="source")
    rounded = moved(OutputDrift("y", 0.002))
    return run_of(
        labelled("improved", BETTER),
        replace(labelled("llm-int8", perplexity), decoding=DECODED),
        changed("rare-row", difference=moved(same, unreached_weights=("table",))),
        changed("ml-ops", difference=moved(OutputDrift("y", 0.99), on_reference=True), timing=None),
        replace(
            changed("bf16", concerns=(), circumstances=("precision f32 to bf16",), difference=rounded),
            findings=(agreement,),
        ),
        mismatch("copy", checks=(), message="It is worse than its source.", quality=int8),
        no_inputs("ir/model.xml", stage="execute", reason="no-reference", new=True),
        passed("alone", quality=Quality("error", 200, 0.4213)),
        against="before",
        selection=Selection(("after",), exclude=("^big/",), left_out=3),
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
        "difference": ModelDifference(outputs, graph, (1, 2), text, notes=(text,), unreached_weights=(text,)),
        "ports": (PortChange("input", text, "axis", True, text, text, text),),
        "side_files": (SideFileChange(text, text),),
        "circumstances": (text,),
        "replaces": text,
        "timing": Timing("noisy", note=text),
    }
    generated = GeneratedInputs(0, {}, text, (text,), {text: text})
    sample = BrokenSample(text, text, text, text, text)
    quality = replace(CLASS_LOST, classes=(ClassTally(text, 2, 0, 2),), worse_classes=(text,), broken=(sample,))
    lost = ModelDifference(lost=LostSets(1, text, {text: (1,)}, text))
    measured = {
        "decoding": Decoding(True, 1.0, 0.5, (Continuation(text, text, (text,), (text, text)),)),
        "findings": (Finding(text, text, 1.0, False, text, text, text),),
    }
    models = [
        replace(labelled(text + "worse", quality, **fields), **measured),
        replace(changed(text + "parts", difference=moved(outputs[0])), **measured),
        changed(text + "lost", difference=lost),
        changed(text + "ports", concerns=("interface",), **fields),
        changed(text + "side", concerns=("side-files",), **fields),
        replace(changed(text, **fields), moved_from=text, computed_in=text, note=text),
        changed(text + "accepted", accepted=True, reason=text, **fields),
        mismatch(text + "undiagnosed", rule=(text,), generated=generated),
    ]
    part = Part((text, text, text), Selection((text,), (text,), (text,)), text, "f32")
    return run_of(*models, against=text, parts=(part, part), alerts=(text,), warnings=(text,), unfinished_ids=(text,))
