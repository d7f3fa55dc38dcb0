"""An encoder-decoder that writes down the words of its source: tokens, tones, or bright rows of a picture."""

import json

import numpy as np
import onnx.parser
import openvino as ov
import soundfile
from decoders import WIDTH, renamed, save_stateful, tokenizer
from PIL import Image
from zoos import tensor, write

WORDS, PLACES, END, START = 12, 16, 0, 11
STATE, BANDS, RATE = WORDS + PLACES, 80, 16_000
INPUTS = {
    "text": "int64[batch,heard] input_ids, int64[batch,heard] attention_mask",
    "sound": "float[batch,bands,400] input_features",
    "picture": f"float[batch,3,{BANDS},{PLACES}] pixel_values",
}
_LOUDEST = "band = ArgMax<axis=1, keepdims=0>(pooled) tokens = Div(band, eight)"
_TOKENS = {
    "text": "tokens = Mul(input_ids, attention_mask)",
    "sound": f"cut = Reshape(input_features, parts) pooled = Gather<axis=3>(cut, middle) {_LOUDEST}",
    "picture": f"pooled = Gather<axis=1>(pixel_values, zero) {_LOUDEST}",
}
PREPROCESSORS = {
    "text": None,
    "sound": {"feature_extractor_type": "WhisperFeatureExtractor", "sampling_rate": RATE, "chunk_length": 4}
    | {"feature_size": BANDS, "nb_max_frames": 400},
    "picture": {"size": {"height": BANDS, "width": PLACES}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3},
}


def _model(inputs, outputs, steps, weights):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> g ({inputs}) => ({outputs}) {{ {steps} }}'
    )
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(tensor(np.asarray(value), name) for name, value in weights.items() if name in used)
    return model


def encoder(kind, confuses=None):
    """`confuses` maps a word to the one that it is taken for."""
    words = np.eye(WORDS, STATE, dtype=np.float32)[[(confuses or {}).get(word, word) for word in range(WORDS)]]
    places = np.eye(300, STATE, WORDS, dtype=np.float32)
    steps = f"""{_TOKENS[kind]} shape = Shape(tokens) count = Gather(shape, one) at = Range(zero, count, one)
        word = Gather(words, tokens) place = Gather(places, at) last_hidden_state = Add(word, place)"""
    weights = {"words": words, "places": places, "zero": 0, "one": 1, "eight": 8, "middle": 12}
    weights["parts"] = [-1, BANDS, PLACES, 25]
    return _model(INPUTS[kind], f"float[batch,heard,{STATE}] last_hidden_state", steps, weights)


def decoder(role, damage=None, prefix=""):
    """`role` is "first", "later", or "stateful" for one that is to keep its own cache and hears the encoder anew."""
    random = np.random.default_rng(0)
    shapes = {"words": (WORDS, WIDTH), "places": (PLACES, WIDTH), "head": (WIDTH, WORDS)}
    weights = {name: random.standard_normal(shape).astype(np.float32) for name, shape in shapes.items()}
    weights |= {f"to_{kind}": random.standard_normal((WIDTH, WIDTH)).astype(np.float32) / 8 for kind in "qkv"}
    weights |= {"zero": 0, "one": 1, "two": 2, "axis1": [1], "never": np.float32(-1e9), "head": weights["head"] / 8}
    weights |= {"looks": np.eye(PLACES, dtype=np.float32) * 30, "hears": np.eye(PLACES, WORDS, dtype=np.float32) * 8}
    weights["to_sight"] = np.eye(STATE, PLACES, -WORDS, dtype=np.float32)
    weights["to_sound"] = np.eye(STATE, PLACES, dtype=np.float32) * (np.arange(PLACES) < WORDS)
    own, cross = f"float[batch,1,past,{WIDTH}]", f"float[batch,1,heard,{PLACES}]"
    inputs, outputs = ["int64[batch,length] input_ids"], [f"float[batch,length,{WORDS}] logits"]
    outputs += [f"float[batch,1,kept,{WIDTH}] present_{kind}" for kind in "kv"]
    if role == "later":
        inputs += [f"{cross} past_sight", f"{cross} past_sound"]
        hearing = "sight = Identity(past_sight) sound = Identity(past_sound)"
    else:
        inputs += [f"float[batch,heard,{STATE}] encoder_hidden_states"]
        hearing = (
            "in = Unsqueeze(encoder_hidden_states, axis1) sight = MatMul(in, to_sight) sound = MatMul(in, to_sound)"
        )
    if role == "first":
        outputs += [f"{cross} present_sight", f"{cross} present_sound"]
        first, second = ("sound", "sight") if damage == "cross-swapped" else ("sight", "sound")
        hearing += f" present_sight = Identity({first}) present_sound = Identity({second})"
        past, caching = "past = Identity(zero)", "all_k = Identity(k) all_v = Identity(v)"
    else:
        inputs += [f"{own} past_k", f"{own} past_v"]
        past = "past_shape = Shape(past_k) past = Gather(past_shape, two)"
        caching = "all_k = Concat<axis=2>(past_k, k) all_v = Concat<axis=2>(past_v, v)"
    keys, values = ("all_v", "all_k") if damage == "swapped" and role != "first" else ("all_k", "all_v")
    steps = f"""{hearing} {past} shape = Shape(input_ids) count = Gather(shape, one) total = Add(past, count)
        rows = Range(past, total, one) columns = Range(zero, total, one) from_zero = Range(zero, count, one)
        word = Gather(words, input_ids) place = Gather(places, {"from_zero" if damage == "restarts" else "rows"})
        sum = Add(word, place) state = Unsqueeze(sum, axis1)
        q = MatMul(state, to_q) k = MatMul(state, to_k) v = MatMul(state, to_v) {caching}
        present_k = Identity({keys}) present_v = Identity({values})
        upright = Unsqueeze(rows, axis1) seen = GreaterOrEqual(upright, columns)
        turned = Transpose<perm=[0,1,3,2]>(all_k) scores = MatMul(q, turned) masked = Where(seen, scores, never)
        shares = Softmax(masked) mixed = MatMul(shares, all_v) thought = MatMul(mixed, head)
        look = Gather(looks, rows) sights = Transpose<perm=[0,1,3,2]>(sight) fit = MatMul(look, sights)
        focus = Softmax(fit) heard = MatMul(focus, sound) said = MatMul(heard, hears)
        both = Add(said, thought) logits = Squeeze(both, axis1)"""
    if damage == "endless":
        steps = steps.replace("logits = Squeeze(both, axis1)", "all = Squeeze(both, axis1) logits = Sub(all, ban)")
        weights["ban"] = np.eye(WORDS, dtype=np.float32)[END] * 30
    weights["to_sound"] = weights["to_sound"].astype(np.float32)
    model = _model(", ".join(inputs), ", ".join(outputs), steps, weights)
    slots = {"k": "decoder.key", "v": "decoder.value", "sight": "encoder.key", "sound": "encoder.value"}
    names = {f"past_{short}": f"past_key_values.0.{slot}" for short, slot in slots.items()}
    renamed(model, names | {f"present_{short}": f"present.0.{slot}" for short, slot in slots.items()})
    return renamed(model, {name: prefix + name for node in model.graph.node for name in node.output})


def merged(damage=None, compiles=True):
    """Its branch for later steps gives stand-ins for cross-attention. OpenVINO refuses optimum's empty ones."""
    first, later = decoder("first", damage, "first/"), decoder("later", damage, "later/")
    for port in first.graph.output[3:]:
        name, past = f"later/{port.name}", "past_key_values.0.encoder.key"
        empty = onnx.helper.make_node("Constant", [], [name], value=tensor(np.zeros((0, 1, 1, PLACES), "f"), ""))
        later.graph.node.append(onnx.helper.make_node("Sub", [past, past], [name]) if compiles else empty)
        later.graph.output.append(onnx.helper.make_tensor_value_info(name, 1, None))
    parts = {"else_branch": first.graph, "then_branch": later.graph}
    branches = {name: onnx.helper.make_graph(part.node, name, [], part.output) for name, part in parts.items()}
    model = decoder("first", damage)
    model.graph.input.extend([*later.graph.input[1:], onnx.helper.make_tensor_value_info("use_cache_branch", 9, [1])])
    known = {weight.name for weight in model.graph.initializer}
    model.graph.initializer.extend(weight for weight in later.graph.initializer if weight.name not in known)
    del model.graph.node[:]
    outputs = [port.name for port in model.graph.output]
    model.graph.node.append(onnx.helper.make_node("If", ["use_cache_branch"], outputs, **branches))
    return model


def export(folder, kind, layout="onnx", damage=None, confuses=None):
    """`layout` is "onnx", "merged", or "ir" for a stateful one."""
    config = {"is_encoder_decoder": True, "decoder_start_token_id": START, "eos_token_id": END}
    write(folder / "config.json", json.dumps(config | {"max_target_positions": PLACES}))
    ending = {"type": "TemplateProcessing", "special_tokens": {"w0": {"id": "w0", "ids": [END]}}}
    ending["single"] = [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "w0", "type_id": 0}}]
    ending["pair"] = [*ending["single"], {"Sequence": {"id": "B", "type_id": 0}}]
    ending["special_tokens"]["w0"]["tokens"] = ["w0"]
    write(folder / "tokenizer.json", json.dumps(json.loads(tokenizer(range(WORDS))) | {"post_processor": ending}))
    if PREPROCESSORS[kind]:
        write(folder / "preprocessor_config.json", json.dumps(PREPROCESSORS[kind]))
    if layout == "ir":
        converted = ov.Core().read_model(encoder(kind, confuses).SerializeToString())
        ov.save_model(converted, folder / "openvino_encoder_model.xml", compress_to_fp16=False)
        save_stateful(decoder("stateful", damage), folder)
        for suffix in ("xml", "bin"):
            (folder / f"openvino_model.{suffix}").rename(folder / f"openvino_decoder_model.{suffix}")
        return folder
    write(folder / "encoder_model.onnx", encoder(kind, confuses))
    if layout == "merged":
        write(folder / "decoder_model_merged.onnx", merged(damage))
    else:
        write(folder / "decoder_model.onnx", decoder("first", damage if damage != "restarts" else None))
        write(folder / "decoder_with_past_model.onnx", decoder("later", damage))
    return folder


def sentences(count):
    return [row.tolist() for row in np.random.default_rng(1).integers(1, 10, (count, 6))]


def spelt(words):
    return " ".join(f"w{word}" for word in words)


def tones(words):
    """A quarter of a second for each, in the middle of that word's eight mel bands."""
    mels = (8 * np.array(words) + 5) * (15 + 27 * np.log(8) / np.log(6.4)) / 81
    hertz = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    return np.sin(2 * np.pi * hertz[:, None] * np.arange(RATE // 4) / RATE).ravel() / 2


def samples(folder, kind, count=12):
    """Gives the table, whose column "right" holds the labels."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = ["text,right" if kind == "text" else "file_name,right"]
    for number, words in enumerate(sentences(count)):
        name = {"text": spelt(words), "sound": f"{number}.wav", "picture": f"{number}.png"}[kind]
        if kind == "sound":
            soundfile.write(folder / name, tones(words), RATE)
        elif kind == "picture":
            pixels = np.zeros((BANDS, PLACES), np.uint8)
            pixels[8 * np.array(words) + 4, range(len(words))] = 255
            Image.fromarray(pixels).save(folder / name)
        rows.append(f"{name},{spelt(words)}")
    return write(folder / "metadata.csv", "\n".join(rows))
