"""Builds the records of runs, for the reports to be drawn from."""

from msgspec.structs import replace

from ovaction.gate.judge import conclude
from ovaction.records.checks import Bound, OutputCheck, Worst
from ovaction.records.diagnosis import Diagnosis
from ovaction.records.generated import GeneratedInputs
from ovaction.records.results import Operator
from ovaction.records.runs import Environment, Judged, Removed, Run, Selection, Weakening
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
