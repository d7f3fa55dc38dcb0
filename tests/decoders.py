"""A language model of two layers and 300 words, exported in the ways that real ones are, and damaged in others."""

import json

import numpy as np
import onnx.parser
import openvino as ov
from openvino import opset13 as ops
from zoos import tensor, write

WORDS, WIDTH, POSITIONS, LAYERS = 300, 16, 96, 2


def _weights(words=WORDS, positions=POSITIONS):
    def noise(seed, rows, columns, scale=1.0):
        return (np.random.default_rng(seed).standard_normal((rows, columns)) * scale).astype(np.float32)

    weights = {"words": noise(0, words, WIDTH), "places": noise(1, positions, WIDTH)}
    weights["head"] = noise(2, words, WIDTH, 0.5).T
    for layer in range(LAYERS):
        weights |= {f"to_{kind}{layer}": noise([layer, at], WIDTH, WIDTH, 0.2) for at, kind in enumerate("qkv")}
    return weights


def _layer(layer, cache, damage):
    """From `state{layer}` to the next, with one head."""
    steps = [f"{kind}{layer} = MatMul(state{layer}, to_{kind}{layer})" for kind in "qkv"]
    for kind in "kv":
        name = f"{kind}{layer}"
        if not cache:
            steps.append(f"all_{name} = Identity({name})")
            continue
        other = {"k": "v", "v": "k"}[kind] + str(layer)
        kept = {"swapped": f"all_{other}", "forgotten": name}.get(damage if layer == 1 else None, f"all_{name}")
        steps += [f"wide_{name} = Cast<to=1>(past_{name})", f"all_{name} = Concat<axis=2>(wide_{name}, {name})"]
        steps.append(f"present_{name} = CastLike({kept}, past_{name})")
    steps.sort(key=lambda step: step.startswith("present"))
    return f"""{" ".join(steps)}
        turned{layer} = Transpose<perm=[0,1,3,2]>(all_k{layer})  scores{layer} = MatMul(q{layer}, turned{layer})
        masked{layer} = Where(seen, scores{layer}, never)  shares{layer} = Softmax(masked{layer})
        mixed{layer} = MatMul(shares{layer}, all_v{layer})  state{layer + 1} = Add(state{layer}, mixed{layer})"""


def decoder(
    *,
    cache="float",
    ids="int64",
    sizes=(1, WIDTH),
    positions=True,
    damage=None,
    window=1000,
    quantized=False,
    last_only=False,
    inputs=(),
    hidden=False,
    **changed,
):
    """`cache` is its type, or None. `changed` holds weights to replace, or a function of the usual one."""
    weights = _weights()
    weights |= {name: value(weights[name]) if callable(value) else value for name, value in changed.items()}
    slots = [f"{kind}{layer}" for layer in range(LAYERS) for kind in "kv"] if cache else []
    fed = [f"{ids}[batch,length] input_ids", f"{ids}[batch,total] attention_mask", *inputs]
    fed += [f"{ids}[batch,length] position_ids"] * positions
    fed += [f"{cache}[batch,{sizes[0]},past,{sizes[1]}] past_{slot}" for slot in slots]
    given = [f"float[batch,{1 if last_only else 'length'},{weights['head'].shape[1]}] logits"]
    given += [f"{cache}[batch,{sizes[0]},kept,{sizes[1]}] present_{slot}" for slot in slots]
    given += [f"float[batch,length,{WIDTH}] hidden"] * hidden
    place = "from_zero" if damage == "positions-restart" else "position_ids" if positions else "rows"
    rounding = "bytes, step, middle = DynamicQuantizeLinear(sum) rounded = DequantizeLinear(bytes, step, middle)"
    # An export that was traced with one token has no causal mask once there is a past.
    ahead = {"bidirectional": "Identity(total)", "one-at-a-time": "Identity(past)"}.get(damage, "Identity(zero)")
    text = f"""<ir_version: 9, opset_import: ["": 18]> decoder ({", ".join(fed)}) => ({", ".join(given)}) {{
        ids_shape = Shape(input_ids)  count = Gather(ids_shape, one)
        mask_shape = Shape(attention_mask)  total = Gather(mask_shape, one)  past = Sub(total, count)
        rows = Range(past, total, one)  columns = Range(zero, total, one)  from_zero = Range(zero, count, one)
        word = Gather(words, input_ids)  place = Gather(places, {place})  sum = Add(word, place)
        {rounding if quantized else "rounded = Identity(sum)"}  state0 = Unsqueeze(rounded, axis1)
        upright = Unsqueeze(rows, axis1)  ago = Sub(upright, columns)  ahead = {ahead}  least = Neg(ahead)
        earlier = GreaterOrEqual(ago, least)  near = Less(ago, window)  visible = And(earlier, near)
        real = Cast<to=9>(attention_mask)  spread = Unsqueeze(real, axes12)
        seen = {"Identity(visible)" if damage == "padding-seen" else "And(visible, spread)"}
        {" ".join(_layer(layer, cache, damage) for layer in range(LAYERS))}
        hidden = Squeeze(state{LAYERS}, axis1)
        last = {"Gather<axis=1>(hidden, final)" if last_only else "Identity(hidden)"}  logits = MatMul(last, head)
    }}"""
    model = onnx.parser.parse_model(text)
    constants = {"zero": 0, "one": 1, "window": window, "axis1": [1], "axes12": [1, 2], "final": [-1]}
    constants["never"] = np.float32(-1e9)
    model.graph.initializer.extend(tensor(np.asarray(value), name) for name, value in (weights | constants).items())
    names = {}
    for slot in slots:
        suffix = f"{slot[1]}.{'key' if slot[0] == 'k' else 'value'}"
        names |= {f"past_{slot}": f"past_key_values.{suffix}", f"present_{slot}": f"present.{suffix}"}
    return renamed(model, names)


def renamed(model, names):
    for port in (*model.graph.input, *model.graph.output):
        port.name = names.get(port.name, port.name)
    for node in model.graph.node:
        for ports in (node.input, node.output):
            ports[:] = [names.get(name, name) for name in ports]
    return model


def merged():
    """As optimum joins a graph for the prompt and one for the steps, which takes a token at a time."""
    model = decoder(inputs=["bool[1] use_cache_branch"])
    graph, branches = model.graph, {}
    for name, damage in (("else_branch", None), ("then_branch", "one-at-a-time")):
        part = decoder(damage=damage)
        renamed(part, {output: f"{name}/{output}" for node in part.graph.node for output in node.output})
        branches[name] = onnx.helper.make_graph(part.graph.node, name, [], part.graph.output)
    del graph.node[:]
    graph.node.append(
        onnx.helper.make_node("If", ["use_cache_branch"], [port.name for port in graph.output], **branches)
    )
    return model


def save_stateful(model, folder):
    """As optimum-intel writes it: the cache is the infer request's state, and `beam_idx` picks its rows."""
    converted = ov.Core().read_model(model.SerializeToString())
    fed = [port for port in converted.get_parameters() if not port.friendly_name.startswith("past")]
    beams = ops.parameter([-1], np.int32, name="beam_idx")
    beams.output(0).set_names({"beam_idx"})
    empty = ops.broadcast(np.float32(0), ops.concat([ops.shape_of(beams), ops.constant([1, 0, WIDTH], np.int64)], 0))
    assigns = []
    for past in converted.inputs[len(fed) :]:
        info = ov.op.util.VariableInfo()
        info.data_shape, info.data_type, info.variable_id = past.partial_shape, past.element_type, past.any_name
        variable = ov.op.util.Variable(info)
        state = ops.gather(ops.read_value(empty, variable), beams, 0)
        for reader in past.get_target_inputs():
            reader.replace_source_output(state.output(0))
        present = converted.output(past.any_name.replace("past_key_values", "present"))
        assigns.append(ops.assign(present.node.input_value(0).node, variable))
    stateful = ov.Model(converted.get_results()[:1], assigns, [*fed, beams])
    ov.save_model(stateful, folder / "openvino_model.xml", compress_to_fp16=False)


def blurred(weight, share=1.0):
    return weight + np.random.default_rng(9).standard_normal(weight.shape).astype(np.float32) * weight.std() * share


def exact_logits(tokens):
    """Of `decoder()`, worked out without ONNX."""
    weights, count = _weights(), len(tokens)
    state = weights["words"][tokens].astype(np.float64) + weights["places"][:count]
    for layer in range(LAYERS):
        queries, keys, values = (state @ weights[f"to_{kind}{layer}"] for kind in "qkv")
        state = state + softmax(np.where(np.tri(count), queries @ keys.T, -np.inf)) @ values
    return state @ weights["head"]


def softmax(scores):
    shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True)


def sampled_tokens(texts=12, length=16):
    """As `decoder()` itself would write them, so that any other model predicts them worse."""
    random = np.random.default_rng(3)
    for _ in range(texts):
        tokens = [int(random.integers(WORDS))]
        while len(tokens) < length:
            tokens.append(int(random.choice(WORDS, p=softmax(exact_logits(tokens))[-1])))
        yield tokens


def as_text(rows):
    return "".join(" ".join(f"w{token}" for token in tokens) + "\n" for tokens in rows)


def tokenizer(words=range(WORDS)):
    model = {"type": "WordLevel", "vocab": {f"w{word}": at for at, word in enumerate(words)}, "unk_token": "w0"}
    return json.dumps({"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model})


def deploy(folder, model, config=None, words=range(WORDS)):
    write(folder / "model.onnx", model)
    if config:
        write(folder / "config.json", json.dumps(config))
    if words:
        write(folder / "tokenizer.json", tokenizer(words))
    return folder
