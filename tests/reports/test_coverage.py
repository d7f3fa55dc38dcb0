from reports.runs import mismatch, no_inputs, passed, unsupported

from ovaction.records.results import Operator
from ovaction.records.runs import Blocker, OperatorCoverage
from ovaction.reports.coverage import operator_coverage


def lacking(name, *op_types, opset=1):
    return unsupported(name, operators=tuple(Operator("custom", op_type, opset, 1, True) for op_type in op_types))


def test_an_operator_passes_only_where_values_were_compared():
    neg = passed().operators
    models = [passed(), no_inputs(), mismatch(), unsupported(operators=neg), passed("off", status="skipped")]
    assert operator_coverage(models, []).operators == (OperatorCoverage("ai.onnx", "Neg", 17, 4, 3, 1),)


def test_a_validated_model_has_not_imported():
    assert operator_coverage([passed(stage="validate")], []).operators[0].imported == 0


def test_a_model_on_two_devices_counts_once_and_must_pass_on_both():
    models = [passed("a"), passed("a", device="GPU"), passed("b"), mismatch("b", device="GPU")]
    coverage = operator_coverage([*models, unsupported(), unsupported(device="GPU")], [])
    assert coverage.operators[0] == OperatorCoverage("ai.onnx", "Neg", 17, 2, 2, 1)
    assert coverage.unsupported == (Blocker("custom", "Unheard", 1, 1),)


def test_a_namesake_in_another_domain_does_not_test_a_standard_operator():
    assert operator_coverage([passed(), lacking("a", "Abs")], ["Neg", "Cos", "Abs"]).untested == ("Abs", "Cos")


def test_blockers_rank_by_the_models_that_each_alone_would_unblock():
    models = [*(lacking(f"pair{i}", "A", "B") for i in range(3)), lacking("c", "C"), lacking("d", "C", opset=2)]
    ranked = [(entry.op_type, entry.models, entry.unblocks) for entry in operator_coverage(models, []).unsupported]
    assert ranked == [("C", 2, 2), ("A", 3, 0), ("B", 3, 0)]
