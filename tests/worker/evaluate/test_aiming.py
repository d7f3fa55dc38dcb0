"""Changes that the usual sets never reach, and harmless ones that aimed sets must not mistake for such."""

import numpy as np
import onnx
import pytest
from decoders import WIDTH, decoder
from small_models import V, W, noise, only, parsed
from zoos import add, ovaction

from ovaction.config.schema import InputRule

F = np.float32
TOKENS = "(int64[batch,seq] ids) => (float[batch,seq,8] y)"
TABLE = noise(3000, 8)
POSITIONS = "s = Shape(ids) n = Gather(s, one) r = Range(zero, n, one)"


def tokens(steps="y = Identity(t)", table=TABLE, ports=TOKENS, **weights):
    constants = {"zero": 0, "one": 1, "last": [-1], "blank": F(0), "table": table}
    return parsed(f"t = Gather(table, ids) {steps}", ports, **constants | weights)


def blanking(test, limit):
    return tokens(f"{test} u = Unsqueeze(hit, last) y = Where(u, blank, t)", limit=limit)


def placed(places):
    return tokens(f"{POSITIONS} p = Gather(places, r) y = Add(t, p)", places=places)


def zeroed(table, row):
    return np.where(np.arange(len(table))[:, None] == row, F(0), table)


def pixels(steps, kind="uint8"):
    return parsed(steps, f"({kind}[1,4,4] x) => (float[1,4,4] y)")


def branch(test, then, **weights):
    bodies = [f"g () => (float[n,8] t) {{ {steps} }}" for steps in (then, "t = MatMul(x, w)")]
    steps = "{} y = If<then_branch = {}, else_branch = {}>(on)".format(test, *bodies)
    return parsed(steps, **weights)


def flagged(steps, **weights):
    return parsed(steps, "(float[n,32] x, bool[n,32] chosen) => (float[n,32] y)", **weights)


def share_of(flags, least):
    steps = f"{flags} c = Cast<to=1>(f) s = ReduceSum(c, last) d = Max(s, least) y = Div(x, d)"
    return flagged(steps, last=[-1], least=F(least))


def renamed(model):
    return onnx.compose.add_prefix(model, "new/", rename_inputs=False, rename_outputs=False)


BRIGHT = "m = ReduceMean<keepdims=0>(x) on = Greater(m, limit)"
UNIT = "l = ReduceL2<axes=[1]>(x) s = Add(l, epsilon) y = Div(x, s)"
SENTINEL = "hit = Equal(x, missing) y = Where(hit, fill, x)"
FIRST_ROWS = "s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) i = Min(r, limit) y = Gather(x, i)"
NORMALISED = "y = LayerNormalization<epsilon={}>(x, ones)"
# The old version, the new one, and a word in the name of a set that shows the difference.
HIDDEN = {
    "rare row": (tokens(), tokens(table=zeroed(TABLE, 2876)), "2876"),
    "rare row, renamed": (tokens(), renamed(tokens(table=zeroed(TABLE, 2876))), "2876"),
    "rare row of a grown table": (tokens(), tokens(table=zeroed(np.vstack([TABLE, V]), 17)), "17"),
    "special token": (blanking("hit = Equal(ids, limit)", 2047), tokens(), "2047"),
    "shifted special token": (tokens(), blanking("i = Add(ids, one) hit = Equal(i, limit)", 2047), "2046"),
    "window": (blanking(f"{POSITIONS} hit = Greater(r, limit)", 700), tokens(), "1,400"),
    "fewer positions": (placed(noise(512, 8)), placed(noise(512, 8)[:128]), "512"),
    "late position": (placed(noise(512, 8)), placed(zeroed(noise(512, 8), 400)), "512"),
    "clip": (parsed("y = Relu(x)"), parsed("y = Clip(x, low, high)", low=F(0), high=F(6)), "above 6"),
    "clip by attribute": (parsed("y = Relu(x)", opset=10), parsed("y = Clip<min=0.0, max=2e6>(x)", opset=10), "above"),
    "inner clip": (
        parsed("h = MatMul(x, w) y = Relu(h)"),
        parsed("h = MatMul(x, w) y = Clip(h, low, high)", low=F(0), high=F(90)),
        "255",
    ),
    "sentinel": (parsed(SENTINEL, missing=F(-999), fill=F(0)), parsed(SENTINEL, missing=F(-999), fill=F(1)), "-999"),
    "missing values": (parsed("n = IsNaN(x) y = Where(n, fill, x)", fill=F(0)), parsed("y = Identity(x)"), "NaN"),
    "branch": (branch(BRIGHT, "t = Neg(x)", limit=F(5e6)), branch(BRIGHT, "t = Abs(x)", limit=F(5e6)), "above"),
    "bright pixels": (pixels("y = Cast<to=1>(x)"), pixels("s = Cast<to=3>(x) y = Cast<to=1>(s)"), "range"),
    "wide integers": (
        pixels("y = Cast<to=1>(x)", "int32"),
        pixels("s = Cast<to=3>(x) y = Cast<to=1>(s)", "int32"),
        "range",
    ),
    "silence": (parsed(UNIT, epsilon=F(1e-12)), parsed(UNIT, epsilon=F(0)), "zeros"),
    "no flag set": (share_of("f = Identity(chosen)", 1), share_of("f = Identity(chosen)", 0), "flags false"),
    "every flag set": (share_of("f = Not(chosen)", 1), share_of("f = Not(chosen)", 0), "flags true"),
    "epsilon": (*(parsed(NORMALISED.format(each), ones=np.ones(8, F)) for each in (1e-6, 1e-9)), "0.001"),
    "batch": (parsed("y = Identity(x)"), parsed(FIRST_ROWS, zero=0, one=1, limit=15), "batch"),
}


def names_of_sets(output):
    return " ".join([output.data_set, *output.by_set])


@pytest.mark.parametrize("kind", HIDDEN)
def test_a_change_that_only_aimed_inputs_show(differ, kind):
    old, new, word = HIDDEN[kind]
    output = only(differ(old, new, max_drift=0.01))
    assert output.only_aimed and not output.same and (output.drift is None or output.drift > 0.01)
    assert word in names_of_sets(output)


@pytest.mark.parametrize("kind", ["rare row", "special token", "fewer positions", "clip", "branch"])
def test_inputs_are_aimed_at_an_ir_too(differ, as_ir, kind):
    old, new, word = HIDDEN[kind]
    output = only(differ(as_ir(old), as_ir(new)))
    assert output.only_aimed and word in names_of_sets(output)


def test_a_rare_row_shows_beside_a_slight_change_of_all_rows(differ):
    output = only(differ(tokens(), tokens(table=zeroed(TABLE * F(1.005), 2876)), max_drift=0.01))
    assert output.drift == 1 and "2876" in output.data_set and output.only_aimed


def test_the_other_branch_of_a_switch_is_aimed_at_too(differ):
    def switched(activation):
        steps = f"{activation} y = Where(on, r, x)"
        return parsed(steps, "(float[n,8] x, bool on) => (float[n,8] y)", low=F(0), high=F(6))

    output = only(differ(switched("r = Relu(x)"), switched("r = Clip(x, low, high)")))
    assert output.only_aimed and "on = true" in output.data_set


def test_a_table_that_is_shortened_beyond_the_longest_set_is_named(differ):
    places = noise(2**17, 8)
    assert differ(placed(places), placed(places[:100_000])).unreached_weights == ("places",)


def test_a_length_that_only_the_old_version_runs_is_lost(differ):
    steps = "s = Shape<start=1>(ids) p = Slice(places, start, s) y = Add(t, p)"
    old, new = (tokens(steps, places=noise(512, 8)[:rows], start=[0]) for rows in (512, 128))
    assert differ(old, new).lost.shapes == {"ids": (1, 512)}


def unstable(steps, **weights):
    return parsed(f"{steps} s = Sin(h) y = MatMul(s, v)", v=V, **weights)


DOUBLED = "h = MatMul(x, w) d = Add(h, h) s = Sigmoid(d) t = Add(s, s) y = Sub(t, one)"
LOOKUP = "a = Abs(x) i = Cast<to=7>(a) y = Gather(rows, i)"
HARMLESS = {
    "rounding at huge values": (
        unstable("h = MatMul(x, w)"),
        unstable("t = Mul(x, k) h = MatMul(t, w)", k=F(3), w=W / 3),
    ),
    "rounding at tiny values": (parsed(), parsed(DOUBLED, one=F(1))),
    "more positions": (placed(noise(512, 8)[:128]), placed(noise(512, 8))),
    "an index out of range": (parsed(LOOKUP, rows=W[0]), parsed(LOOKUP, rows=W.ravel()[:16])),
    "an overflow mended": (parsed("e = Exp(x) s = Add(e, one) y = Div(e, s)", one=F(1)), parsed("y = Sigmoid(x)")),
    "a mask by another name": tuple(
        flagged("m = Where(chosen, zero, far) h = Add(x, m) y = Softmax(h)", zero=F(0), far=F(far))
        for far in (-1e9, -1e12)
    ),
    "weights that cancel": tuple(parsed("n = Mul(x, k) y = MatMul(n, w)", k=F(k), w=W / F(k)) for k in (1, 2)),
}


@pytest.mark.parametrize("kind", HARMLESS)
def test_aimed_inputs_raise_no_false_alarm(differ, kind):
    difference = differ(*HARMLESS[kind])
    assert only(difference).same and not (difference.unreached_weights or difference.notes)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("end", ["y = Softmax(h)", "y = Tanh(h)", "y = ArgMax<axis=1>(h)"])
def test_huge_inputs_do_not_magnify_a_slight_change(differ, end, seed):
    ports = "(float[n,8] x) => (int64[n,1] y)" if "ArgMax" in end else "(float[n,8] x) => (float[n,8] y)"
    weights = W * (1 + noise(8, 8, seed=seed) / 1000)
    old, new = (parsed(f"h = MatMul(x, w) {end}", ports, w=each) for each in (W, weights))
    difference = differ(old, new, max_drift=0.01)
    assert only(difference).drift <= 0.01 and not difference.unreached_weights


def test_a_slight_change_hides_no_new_clip_and_no_new_epsilon(differ):
    def network(end, scale):
        return parsed(f"h = MatMul(x, w) {end}", w=W * F(scale), low=F(0), high=F(90), ones=np.ones(8, F))

    normalised = NORMALISED.replace("(x", "(h")
    for old, new in ("y = Relu(h)", "y = Clip(h, low, high)"), (normalised.format(1e-6), normalised.format(1e-9)):
        assert only(differ(network(old, 1), network(new, 1.003), max_drift=0.01)).drift > 0.1


def test_a_copy_in_16_bits_need_not_follow_to_extremes(differ):
    halved = parsed("c = Cast<to=10>(x) h = MatMul(c, w) y = Cast<to=1>(h)", w=W.astype(np.float16))
    assert only(differ(parsed("y = MatMul(x, w)"), halved, max_drift=0.01)).drift < 0.01


def test_a_quantizer_may_take_the_place_of_a_clip(differ):
    def network(start, activation):
        steps = f"{start} h = MatMul(i, w) {activation}"
        return parsed(steps, low=F(0), high=F(6), step=F(6 / 255), zero=np.uint8(0), middle=np.uint8(128))

    rounding = "q = QuantizeLinear(x, step, middle) i = DequantizeLinear(q, step, middle)"
    quantized = network(rounding, "r = QuantizeLinear(h, step, zero) y = DequantizeLinear(r, step, zero)")
    plain = network("i = Identity(x)", "y = Clip(h, low, high)")
    halved = network("c = Cast<to=10>(x) i = Cast<to=1>(c)", "y = Clip(h, low, high)")
    for old, new in (plain, quantized), (halved, quantized), (quantized, plain):
        assert only(differ(old, new, max_drift=0.05)).drift < 0.05


def test_aimed_inputs_keep_to_the_rules(differ):
    old, new, _ = HIDDEN["clip"]
    assert only(differ(old, new, inputs={"x": InputRule(range=(-5, 5))})).same
    old, new, _ = HIDDEN["window"]
    assert only(differ(old, new, inputs={"ids": InputRule(shape=(1, 64))})).same
    old, new, _ = HIDDEN["rare row"]
    assert differ(old, new, inputs={"ids": InputRule(range=(0, 99))}).unreached_weights == ("table",)


NEVER = "a = Sin(x) m = ReduceMax<keepdims=0>(a) on = Greater(m, limit)"


def hiding(then="t = MatMul(x, v)", **weights):
    return branch(NEVER, then, **{"limit": F(2), "v": V} | weights)


SCALED = "h = MatMul(x, v) t = Mul(h, k)"
SHUT = "h = MatMul(x, v) s = Tanh(h) d = Sub(s, one) r = Relu(d) m = MatMul(x, w) y = Add(m, r)"
UNREACHED = {
    "in a branch": (hiding(), hiding(v=-V), ("v",)),
    "renamed too": (hiding(), hiding("t = MatMul(x, other)", other=-V), ("other",)),
    "beside a slight change": (hiding(), hiding(v=-V, w=W * F(1.008)), ("v",)),
    "behind a Relu": (parsed(SHUT, v=V, one=F(2)), parsed(SHUT, v=-V, one=F(2), w=W * F(1.008)), ("v",)),
    "added": (hiding(), hiding("h = MatMul(x, v) t = Add(h, b)", b=V[0]), ("b",)),
    "a limit": (hiding(), hiding(limit=F(3)), ("limit",)),
    "dead": (*(parsed("unused = MatMul(x, v) y = MatMul(x, w)", opset=n, v=V * n) for n in (17, 18)), ()),
    "rounded": (hiding(), hiding(v=V.astype(np.float16).astype(F)), ()),
    "transposed": (hiding(), hiding("t = Gemm<transB=1>(x, v)", v=V.T), ()),
    "fused": (hiding(SCALED, k=V[0]), hiding(v=V * V[0]), ()),
    "folded": (hiding("u = Mul(v, k) t = MatMul(x, u)", k=F(3)), hiding(v=V * 3), ()),
}


@pytest.mark.parametrize("kind", UNREACHED)
def test_a_live_weight_that_differs_out_of_reach_is_named(differ, kind):
    old, new, names = UNREACHED[kind]
    difference = differ(old, new, max_drift=0.01)
    assert only(difference).drift <= 0.01 and difference.unreached_weights == names


def test_a_weight_of_an_ir_is_found_out_of_reach_too(differ, as_ir):
    old, new, _ = UNREACHED["beside a slight change"]
    assert len(differ(as_ir(old, max_drift=0.01), as_ir(new, max_drift=0.01)).unreached_weights) == 1


def test_a_large_weight_is_tried_where_it_lies(plan, differ):
    large = noise(8, 4096)
    then = "h = MatMul(x, v) t = Gemm<transB=1>(h, large)"
    old, new = (hiding(then, v=sign * large, large=large, w=W * F(scale)) for sign, scale in ((1, 1), (-1, 1.008)))
    assert differ(old, new, max_drift=0.01).unreached_weights == ("v",)
    external = plan(new, max_drift=0.01)
    onnx.save(new, external.model.path, save_as_external_data=True)
    assert differ(old, external).unreached_weights == ("v",)


def test_a_decoder_is_fed_the_tokens_whose_rows_differ(differ):
    words = noise(5000, WIDTH)
    old, new = (decoder(words=table, head=words.T / 2) for table in (words, zeroed(words, 4321)))
    output = only(differ(old, new))
    assert output.only_aimed and not output.same


@pytest.mark.parametrize(("row", "unreached"), [(5, ()), (2500, ("places",))])
def test_a_decoders_weight_that_nothing_reaches_is_named(differ, row, unreached):
    places = noise(4096, WIDTH)
    edited = places.copy()
    edited[row] *= F(1.02)
    assert differ(decoder(places=places), decoder(places=edited), max_drift=0.05).unreached_weights == unreached


def test_the_gate_stops_what_aimed_inputs_show_and_what_none_reaches(tmp_path):
    pairs = {"clip": HIDDEN["clip"], "unreached": UNREACHED["beside a slight change"], "fused": UNREACHED["fused"]}
    for name, (old, new, _) in pairs.items():
        add(tmp_path / "old" / name, old)
        add(tmp_path / "new" / name, new)
    done = ovaction(tmp_path, "run", "new", "--against", "old", "--max-drift", "0.01", "--max-slowdown", "0")
    assert done.verdicts == {"clip": "changed", "unreached": "changed", "fused": "ok"}
