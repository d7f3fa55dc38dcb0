import tomllib

from msgspec.structs import replace

from ovaction.config.options import Options
from ovaction.config.schema import parse_config
from ovaction.config.tuning import tuned_rules
from ovaction.records.checks import Bound, OutputCheck
from ovaction.records.runs import Environment, Judged, Run

BOUND = Bound(1e-3, 1e-7, "the default")
MATCH = OutputCheck("set", "y", "float32", (2,), True, BOUND, magnitude=6.0, passing_atol=0.0, passing_rtol=0.0)
SOURCE = replace(MATCH, origin="source", bound=Bound(0, 0, "max-drift", relative_rms=0.01), passing_atol=None)


def miss(atol, **more):
    return replace(MATCH, passed=False, differing=1, largest_error=atol, passing_atol=atol, fault="values", **more)


def model(*checks, id="m.onnx", precision="f32", device="CPU"):
    result = ("passed", "compare") if all(check.passed for check in checks) else ("failed", "compare", "mismatch")
    return Judged(*result, checks=checks, id=id, device=device, precision=precision, verdict="ok")


def rules(*models, everything=False, config=""):
    run = Run(conclusion="failure", environment=Environment("1", "cpu"), models=models)
    text = tuned_rules(run, everything, Options(config=parse_config(config.encode(), "c")))
    assert len(parse_config(text.encode(), "c").model) == text.count("[[model]]")
    return tomllib.loads(text).get("model", [])


def test_a_merge_of_precisions_gets_one_rule_that_passes_all():
    merged = model(miss(0.02), precision="bf16"), model(miss(0.001), precision="f16"), model(MATCH)
    assert rules(*merged) == rules(*merged, everything=True) == [{"match": "./m.onnx", "rtol": 1e-3, "atol": 0.02}]
    devices = rules(*merged, model(miss(0.005), device="GPU"))
    assert [(rule["device"], rule["atol"]) for rule in devices] == [("CPU", 0.02), ("GPU", 0.005)]


def test_the_rule_covers_the_sets_that_passed_on_a_wider_measured_bound():
    wide = replace(MATCH, data_set="batch", bound=Bound(4e-3, 0.05, "measured", relative_rms=0.01), passing_atol=0.03)
    ties = OutputCheck("set", "index", "int64", (9,), True, Bound(0, 0, "m", outliers=2, integers=True), differing=1)
    assert rules(model(miss(0.02), wide, ties)) == [{"match": "./m.onnx", "rtol": 4e-3, "atol": 0.03}]


def test_no_tolerance_is_offered_for_a_whole_output_that_is_off_or_a_reused_request():
    off = replace(MATCH, passed=False, fault="norm", problem="is off by 30% of its norm")
    for check in (off, miss(0.001, only_reused=True)):
        (rule,) = rules(model(check))
        assert rule["xfail"] == "execute" and "atol" not in rule


def test_drift_from_a_source_gets_max_drift_and_no_tolerance():
    def drifted(drift):
        return replace(SOURCE, passed=False, problem="drifts", drift=drift)

    assert rules(model(MATCH, drifted(0.0312), drifted(0.02))) == [{"match": "./m.onnx", "max-drift": 0.032}]
    assert rules(model(miss(0.02), drifted(0.02))) == [
        {"match": "./m.onnx", "rtol": 1e-3, "atol": 0.02, "max-drift": 0.02}
    ]
    assert [rules(model(drifted(drift)))[0]["xfail"] for drift in (None, 1.2)] == ["execute"] * 2


def test_copies_with_the_usual_suffixes_are_offered_their_source():
    copies = ["a/m_fp16.onnx", "a/m_int8.onnx", "a/m_q4.onnx", "a/m_qint8_avx512.onnx", "a/m_quantized.onnx"]
    others = ["a/m.onnx", "a/m_large.onnx", "b/m_int8.onnx", "a/m-int8.onnx"]
    models = [model(MATCH, id=name) for name in copies + others] + [model(SOURCE, id="a/m_uint8.onnx")]
    config = '[[model]]\nmatch = "m-int8.onnx"\nderived-from = "m.onnx"'
    assert rules(*models, config=config) == [{"match": name, "derived-from": "m.onnx"} for name in copies]
