"""Pairs of small models, compared in this process on real OpenVINO and the real reference."""

import numpy as np
import onnx
import openvino as ov
import pytest
from msgspec.structs import replace
from small_models import V, W, only, parsed

from ovaction.config.schema import PostprocessStep
from ovaction.models import Model
from ovaction.protocol import CompareModels, Hooks
from ovaction.worker.compare.versions import compare_models
from ovaction.worker.context import Context


def test_weights_moved_to_another_file_or_field_are_identical(plan, differ):
    large = np.random.default_rng(2).normal(size=(8, 4096)).astype(np.float32)
    steps = "h = MatMul(x, w) r = RandomNormalLike(h) s = Add(h, r) y = MatMul(s, large)"
    model = parsed(steps, "(float[n,8] x) => (float[n,4096] y)", large=large)
    old, typed, external = plan(model), parsed(steps, "(float[n,8] x) => (float[n,4096] y)"), plan(model)
    del typed.graph.initializer[:]
    typed.graph.initializer.extend(onnx.helper.make_tensor(n, 1, v.shape, v) for n, v in (("w", W), ("large", large)))
    model.producer_name = "another exporter"
    onnx.save(model, external.model.path, save_as_external_data=True, size_threshold=0)
    for new in (typed, external):
        difference = differ(old, new)
        assert difference.identical and only(difference).same
        assert (difference.graph.changed_weight_count, difference.graph.weight_count) == (0, 2)
    assert difference.sizes[1] > large.nbytes


def test_another_export_is_within_the_bound_and_the_graph_tells_how(differ):
    new = parsed(
        "h = MatMul(x, w) d = Add(h, h) s = Sigmoid(d) t = Add(s, s) y = Sub(t, one)", opset=18, one=np.float32(1)
    )
    new.opset_import.add(domain="unused", version=1)
    difference = differ(parsed(), new)
    assert only(difference).same and 0 < difference.drift < 1e-5 and not difference.identical
    assert difference.graph.opsets == {"ai.onnx": (17, 18)}
    assert difference.graph.operators == {"Add": (0, 2), "Sigmoid": (0, 1), "Sub": (0, 1), "Tanh": (1, 0)}


def test_drift_is_the_relative_norm_and_the_new_tolerances_widen_nothing(plan, differ):
    new = plan(parsed("y = MatMul(x, w)", w=W * np.float32(1.05)), rtol=1.0, atol=10.0, tolerance="measured")
    difference = differ(parsed("y = MatMul(x, w)"), new)
    assert not only(difference).same and difference.drift == pytest.approx(0.05, rel=1e-4)
    assert difference.graph.changed_weights == ("w",)
    assert 1 < len(only(difference).by_set) <= difference.set_count


def test_a_noisy_new_model_does_not_bring_its_own_bound(differ):
    coarse = parsed("h = MatMul(x, w) q, s, z = DynamicQuantizeLinear(h) d = DequantizeLinear(q, s, z) y = Tanh(d)")
    assert not only(differ(parsed(), coarse)).same


def test_the_wide_bound_of_a_quantized_model_excuses_no_retraining(differ):
    def quantized(bias):
        rounding = "h = MatMul(x, w) big = Add(h, k) q, s, z = DynamicQuantizeLinear(big) d = DequantizeLinear(q, s, z)"
        return parsed(f"{rounding} c = Sub(d, k) y = Mul(c, b)", k=np.float32(300), b=np.float32(bias))

    output = only(differ(quantized(1), quantized(1.015)))
    assert not output.same and output.drift == pytest.approx(0.015, rel=1e-3)


def test_the_first_tensor_that_moves_tells_the_head_from_the_normalisation(differ):
    def network(start="n = Mul(x, k)", **weights):
        steps = f"{start} h = MatMul(n, w) r = Relu(h) m = MatMul(r, v) y = Tanh(m)"
        return parsed(steps, **{"k": np.float32(3), "v": V} | weights)

    head = differ(network(), network(v=V * np.float32(1.1))).graph
    assert (head.first_moved, head.tensors) == ("m", ())  # no other node differs, so nothing had to be traced
    head = differ(network(), network(v=V * np.float32(1.1), w=W * np.float32(1 + 1e-7))).graph
    assert head.first_moved == "m"
    assert [(t.name, t.drift > 1e-5) for t in head.tensors] == list(zip("nhrmy", [0, 0, 0, 1, 1], strict=True))
    assert differ(network(), network("n = Identity(x)")).graph.first_moved in ("n", "h")
    # "n" moves too, but the next step undoes that.
    assert differ(network(), network(k=np.float32(6), w=W / 2, v=-V)).graph.first_moved == "m"


def test_renamed_and_reordered_ports_are_paired(differ):
    old = parsed("y = Sub(a, b) z = Neg(a)", "(float[2] a, float[2] b) => (float[2] y, float[2] z)")
    new = parsed("y = Sub(left, b) minus = Neg(left)", "(float[2] b, float[2] left) => (float[2] minus, float[2] y)")
    assert [(output.output, output.same) for output in differ(old, new).outputs] == [("y", True), ("minus", True)]


def test_added_and_removed_ports_leave_the_others_compared(differ):
    ports = "(float[n,8] x, float[n,8] more) => (float[n,8] z, float[n,8] y)"
    larger = parsed("h = MatMul(x, w) y = Tanh(h) z = Neg(more)", ports)
    assert only(differ(parsed(), larger)).same and only(differ(larger, parsed())).same


@pytest.mark.parametrize("rows", [("n", 7), (7, "n")])
def test_a_frozen_or_freed_axis_is_compared_at_the_size_that_both_take(differ, rows):
    old, new = (f"(float[{size},8] x) => (float[{size},8] y)" for size in rows)
    difference = differ(parsed("y = MatMul(x, w)", old), parsed("y = MatMul(x, w)", new, w=2 * W))
    assert only(difference).drift == pytest.approx(1)


def test_models_with_no_inputs_in_common_say_so(differ):
    difference = differ(parsed("y = Neg(x)"), parsed("y = Neg(x)", "(float[3] x) => (float[3] y)"))
    assert difference.problem and not difference.outputs and not difference.set_count


def test_a_set_that_only_the_old_model_runs_is_a_finding(plan, differ):
    new = parsed("r = Reshape(x, one_row) y = Neg(r)", one_row=[1, 8])
    difference = differ(plan(parsed("y = Neg(x)"), samples=[W]), new)
    assert difference.problem and (difference.lost.first, difference.lost.shapes) == ("sample 0.npz", {"x": (8, 8)})
    assert difference.outputs[0].same


@pytest.mark.parametrize("side", [0, 1])
def test_the_inputs_of_either_sides_test_data_are_tried(plan, differ, side):
    models = [parsed("y = Identity(x)"), parsed("y = Min(x, top)", top=np.float32(5000))]
    plans = [plan(model, data=[W * 9000 if index == side else W, W]) for index, model in enumerate(models)]
    output = only(differ(*plans))
    assert not output.same and output.data_set.startswith("test_data_set_0")


@pytest.mark.parametrize(
    ("old", "new", "port", "problem"),
    [
        ("y = Neg(x)", "y = Transpose(x)", "float[?,?]", "shape"),
        ("y = Abs(x)", "a = Abs(x) n = Neg(a) y = Sqrt(n)", "float[n,8]", "NaN"),
        ("y = Sub(x, x)", "y = Abs(x)", "float[n,8]", "zeros"),
        ("r = RandomNormalLike(x) y = Add(x, r)", "r = RandomNormalLike(x) y = Sub(x, r)", "float[n,8]", "random"),
    ],
)
def test_an_output_with_no_drift_says_why(differ, old, new, port, problem):
    ports = f"(float[n,8] x) => ({port} y)"
    output = only(differ(parsed(old, ports), parsed(new, ports)))
    assert not output.same and output.drift is None and problem in output.problem


FINDS = "h = MatMul(x, w) found = Greater(h, least)"
# Each draws nothing from inputs as small as the generated ones.
QUIET_ENDS = {
    "empty": ("boxes = NonZero(found)", "int64[2,?] boxes"),
    "padded": ("boxes = Where(found, h, padding)", "float[n,8] boxes"),
    "one label": ("hits = Cast<to=1>(found) boxes = ArgMax<axis=1>(hits)", "int64[n,1] boxes"),
}


def detector(end="empty", beside="", port="", **weights):
    steps, output = QUIET_ENDS[end]
    constants = {"least": np.float32(1e6), "padding": np.float32(-1), "v": V}
    return parsed(f"{FINDS} {steps} {beside}", f"(float[n,8] x) => ({output}{port})", **constants | weights)


@pytest.mark.parametrize("end", QUIET_ENDS)
def test_a_retrained_detector_that_finds_nothing_is_not_called_the_same(plan, differ, end):
    output = only(differ(detector(end), detector(end, w=V)))
    assert not output.same and output.drift is None and "samples" in output.problem
    loud = plan(detector(end), samples=[W * np.float32(1e7)])
    output = only(differ(loud, detector(end, w=V)))
    assert not output.same and "samples" not in (output.problem or "")


def test_a_sample_on_which_a_detector_finds_something_lets_a_new_export_pass(plan, differ):
    exported = detector()
    exported.opset_import[0].version = 18
    assert not only(differ(detector(), exported)).same
    difference = differ(plan(detector(), samples=[W * np.float32(1e7)]), exported)
    assert only(difference).same and not difference.notes


@pytest.mark.parametrize("beside", ["y = MatMul(x, v)", "s = Shape(h) r = Reshape(x, s) y = MatMul(r, v)"])
def test_another_output_does_not_vouch_for_weights_that_it_never_reads(differ, beside):
    ports = {"beside": beside, "port": ", float[n,8] y"}
    boxes, y = differ(detector(**ports), detector(**ports, w=V)).outputs
    assert y.same and not boxes.same and boxes.problem


def test_a_weight_inside_a_branch_is_hidden_too(differ):
    def model(scale):
        branch = f"g () => (float[n,8] t) {{ k = Constant<value = float {{{scale}}}>() t = Mul(x, k) }}"
        steps = f"h = If<then_branch = {branch}, else_branch = {branch}>(on) found = Greater(h, least)"
        ports = "(float[n,8] x) => (int64[2,?] boxes, float[n,8] y)"
        return parsed(f"{steps} boxes = NonZero(found) y = Neg(x)", ports, on=np.True_, least=np.float32(1e6))

    boxes, y = differ(model(2), model(3)).outputs
    assert y.same and not boxes.same


def test_a_quiet_output_is_only_noted_where_another_shows_every_change(differ):
    ports = {"beside": "y = Tanh(h)", "port": ", float[n,8] y"}
    difference = differ(detector(**ports), detector(**ports, w=np.nextafter(W, np.float32(9))))
    assert all(output.same for output in difference.outputs)
    assert "boxes" in difference.notes[0]


def test_an_output_that_never_depends_on_the_inputs_is_compared_in_full(differ):
    ports = "(float[4,8] x) => (int64 y)"
    difference = differ(parsed("y = Size(x)", ports), parsed("n = Neg(x) y = Size(n)", ports))
    assert only(difference).same and not difference.notes


def test_weights_that_no_input_reaches_are_named(differ):
    unread = W.copy()
    unread[5] += 1
    steps = "row = Gather(w, first) y = Add(x, row)"
    difference = differ(parsed(steps, first=0), parsed(steps, first=0, w=unread))
    assert only(difference).same and difference.unreached_weights == ("w",)


def test_integers_and_booleans_must_be_equal(differ):
    ports = "(int64[64] x) => (int64[64] y, bool[64] z)"
    old, new = (parsed("y = Add(x, k) z = Less(k, y)", ports, k=np.int64(k)) for k in (100_000, 100_001))
    numbers, flags = differ(old, new).outputs
    assert not numbers.same and 0 < numbers.drift < 1e-4 and flags.same


def test_top1_agreement_is_for_class_scores_on_samples(plan, differ):
    def classifier(name, weights):
        return parsed(f"{name} = MatMul(x, w)", f"(float[n,8] x) => (float[n,8] {name})", w=weights)

    agreement = np.mean((V @ W).argmax(1) == (V @ (W + V)).argmax(1))
    assert 0 < agreement < 1
    for name, samples, expected in (("y", [V[:3], V[3:]], agreement), ("embedding", [V], None), ("y", [], None)):
        difference = differ(classifier(name, W), plan(classifier(name, W + V), samples))
        assert only(difference).top1_agreement == expected


def test_only_the_old_postprocess_steps_excuse_a_difference(plan, differ):
    ports = "(float[4,8] x) => (float[4,8] y)"
    models = [parsed("y = Gather(x, order)", ports, order=order) for order in ([0, 1, 2, 3], [3, 2, 1, 0])]
    sort, ignore = (PostprocessStep("y", sort_rows=True),), (PostprocessStep("y", ignore=True),)
    assert only(differ(plan(models[0], postprocess=sort), plan(models[1], postprocess=sort))).same
    for steps in (sort, ignore):
        assert not only(differ(models[0], plan(models[1], postprocess=steps))).same


def test_steps_that_fit_only_the_test_data_leave_the_other_sets_compared(plan, differ):
    steps = (PostprocessStep("y", reshape=(64,)),)
    old = plan(parsed("y = Neg(x)"), data=[W, -W], postprocess=steps)
    difference = differ(old, parsed("z = Sub(x, x) y = Sub(z, x)"))
    assert only(difference).same and difference.set_count > 1


def test_two_irs_are_compared_through_their_sources_ports(plan, differ):
    def converted(weights):
        source = plan(parsed("y = MatMul(x, w)", w=weights))
        path = source.model.path.replace(".onnx", ".xml")
        ov.save_model(ov.Core().read_model(source.model.path), path)
        return replace(source, model=Model("model.xml", path, original=source.model))

    difference = differ(converted(W), converted(2 * W))
    assert only(difference).drift == pytest.approx(1) and difference.graph.changed_weight_count == 1


def test_a_postprocess_function_applies_to_both_sides(differ):
    hooks = Hooks(postprocess=(np.abs,))
    assert only(differ(parsed("y = Identity(x)"), parsed("y = Neg(x)"), hooks)).same


def test_without_a_reference_the_precision_gives_the_bound(plan, differ):
    old = plan(parsed(), reference="none")
    rounded = parsed("h = MatMul(x, w) d = Add(h, h) s = Sigmoid(d) t = Add(s, s) y = Sub(t, one)", one=np.float32(1))
    difference = differ(old, plan(rounded, reference="none"))
    assert only(difference).same and "reference" in difference.notes[0]
    assert not only(differ(old, plan(parsed(w=W * np.float32(1.002)), reference="none"))).same


def test_a_side_that_cannot_be_read_or_run_is_named(plan, differ):
    unknown = parsed()
    unknown.graph.node[-1].op_type = "Mystery"
    difference = differ(unknown, parsed())
    assert "old" in difference.problem.split() and difference.graph.operators["Mystery"] == (1, 0)
    missing = replace(plan(parsed()), model=Model("gone", "/nowhere/model.onnx"))
    assert "new" in differ(parsed(), missing).problem.split()


def test_samples_of_a_wider_type_are_converted(plan, differ):
    samples = [np.full((1, 8), 0.1), np.full((1, 8), 1e300)]
    difference = differ(plan(parsed(), samples), plan(parsed(w=V), samples))
    assert [name for name in only(difference).by_set if "npz" in name] == ["sample 0.npz"]


def test_the_reference_compares_two_models_that_openvino_does_not_run(plan):
    def regressor(intercept):
        model = parsed(f"y = ai.onnx.ml.LinearRegressor<coefficients={[1.0] * 8}, intercepts=[{intercept}]>(x)")
        model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 1
        model.opset_import.add(domain="ai.onnx.ml", version=1)
        return plan(model)

    with Context() as context:
        difference = compare_models(
            CompareModels(regressor(9.0), regressor(1.0), on_reference=True), context
        ).difference
    assert difference.on_reference and only(difference).drift > 0.1


def random_or_silent(kind):
    return parsed("h = MatMul(x, w) r = RandomNormalLike(h) y = Add(h, r)") if kind == "random" else detector()


@pytest.mark.parametrize("kind", ["random", "silent"])
def test_names_and_notes_are_no_change(differ, kind):
    edited = onnx.compose.add_prefix(random_or_silent(kind), "new/", rename_inputs=False, rename_outputs=False)
    edited = onnx.shape_inference.infer_shapes(edited)
    graph = edited.graph
    edited.doc_string = graph.doc_string = graph.input[0].doc_string = graph.initializer[0].doc_string = "a note"
    for number, node in enumerate(graph.node):
        node.name, node.doc_string = f"step {number}", "a note"
        node.metadata_props.add(key="stack", value="model.py:1")
    onnx.helper.set_model_props(edited, {"author": "someone"})
    graph.node.append(onnx.helper.make_node("Neg", ["x"], ["unused"]))
    assert graph.value_info and differ(random_or_silent(kind), edited).identical


def branching(then="Neg", inner="t"):
    branches = [f"g () => (float[n,8] {inner}) {{ {inner} = {op}(x) }}" for op in (then, "Abs")]
    return parsed("y = If<then_branch = {}, else_branch = {}>(on)".format(*branches), on=np.True_)


TWO_DRAWS = "a = RandomNormalLike(x) b = RandomNormalLike(x)"
TWO_INPUTS = "(float[2] {}, float[2] {}) => (float[2] y)"


@pytest.mark.parametrize(
    ("old", "new", "identical"),
    [
        (branching(), branching(inner="other"), True),
        (parsed("y = Neg(x)"), parsed("n = Neg(x) y = Identity(n)"), True),
        (branching(), branching(then="Relu"), False),
        (parsed("y = Elu<alpha=1.0>(x)"), parsed("y = Elu<alpha=1.0000001>(x)"), False),
        (parsed(f"{TWO_DRAWS} y = Sub(a, b)"), parsed(f"{TWO_DRAWS} y = Sub(a, a)"), False),
        (parsed("y = Sub(a, b)", TWO_INPUTS.format(*"ab")), parsed("y = Sub(b, a)", TWO_INPUTS.format(*"ba")), False),
        (parsed("h = MatMul(x, w) y = MatMul(h, v)", v=V), parsed("h = MatMul(x, v) y = MatMul(h, w)", v=V), False),
    ],
)
def test_identical_models_compute_the_same(differ, old, new, identical):
    assert differ(old, new).identical == identical
