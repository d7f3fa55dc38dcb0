"""Makes one vector of a model's outputs, as the files of sentence-transformers say."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ovaction.worker.faults import bad_data
from ovaction.worker.model.reading import reading
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.side_files import SideFiles

MODULES, POOLING, SETTINGS = "modules.json", "1_Pooling/config.json", "config_sentence_transformers.json"
Step = Callable[[Value], Value]

# By the name in newer files: the end of the key in older ones, and what it makes of the tokens' vectors.
POOLS: dict[str, tuple[str, Step]] = {
    "cls": ("cls_token", lambda tokens: tokens[0]),
    "max": ("max_tokens", lambda tokens: tokens.max(axis=0)),
    "mean": ("mean_tokens", lambda tokens: tokens.mean(axis=0)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda tokens: tokens.sum(axis=0) / len(tokens) ** 0.5),
    "weightedmean": ("weightedmean_tokens", lambda tokens: np.average(tokens, 0, np.arange(len(tokens)) + 1)),
    "lasttoken": ("lasttoken", lambda tokens: tokens[-1]),
}
_ACTIVATIONS: dict[str, Step] = {"Identity": np.asarray, "Tanh": np.tanh, "ReLU": lambda vector: np.maximum(vector, 0)}
_FIX = "Export the model with its modules, so that it gives sentence_embedding."


def unit_length(vectors: Value) -> Value:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


class Pooling:
    """Where no file says how, it takes the `usual` mode."""

    def __init__(self, side_files: SideFiles, usual: str) -> None:
        self._files, config = side_files, side_files.table(POOLING)
        self.is_stated, self.includes_prompt = bool(config), config.get("include_prompt", True)
        with reading(POOLING, side_files.paths.get(POOLING, ""), "a way of pooling", _FIX):
            older = [mode for mode, (key, _) in POOLS.items() if config.get(f"pooling_mode_{key}")]
            modes = config.get("pooling_mode") or older or usual
            self._pools = [POOLS[mode][1] for mode in ([modes] if isinstance(modes, str) else modes)]
        self._steps: list[Step] = []
        if config:
            side_files.use(POOLING)
        if MODULES in side_files.paths:
            side_files.use(MODULES)
            with reading(MODULES, side_files.paths[MODULES], "a list of modules", "Correct it."):
                kinds = [(module["type"].rpartition(".")[2], module["path"]) for module in side_files.content(MODULES)]
            self._steps = [self._step(*kind) for kind in kinds if kind[0] not in ("Transformer", "Pooling")]

    def __call__(self, tokens: Value) -> Value:
        vector = np.concatenate([pool(tokens) for pool in self._pools])
        for step in self._steps:
            vector = step(vector)
        return vector

    def _step(self, kind: str, folder: str) -> Step:
        if kind == "Normalize":
            return unit_length
        name, config = f"{folder}/model.safetensors", self._files.table(f"{folder}/config.json")
        activation = _ACTIVATIONS.get(str(config.get("activation_function", "Tanh")).rpartition(".")[2])
        if kind != "Dense" or activation is None or name not in self._files.paths or config.get("use_residual"):
            problem = f"{MODULES} lists {folder}, which is no plain Dense module with a model.safetensors"
            raise bad_data(f"{problem}. {_FIX}", "a module can't be followed")
        self._files.use(name)
        self._files.use(f"{folder}/config.json", ("activation_function", "in_features", "out_features", "bias"))
        with reading(name, self._files.paths[name], "a dense layer", "Save it again."):
            tensors = _tensors_in(Path(self._files.paths[name]).read_bytes())
            weight = tensors["linear.weight"].reshape(len(tensors["linear.weight"]), -1)
            bias = np.broadcast_to(tensors.get("linear.bias", 0), len(weight))

        def dense(vector: Value) -> Value:
            if len(vector) != weight.shape[1]:
                problem = f"{name} takes {weight.shape[1]:,} values, but gets {len(vector):,}"
                raise bad_data(f"{problem}. Use the model's own modules.", "a module doesn't fit")
            return activation(weight @ vector + bias)

        return dense


class Prompts:
    """What is put before a query and its passage, or before a text that stands alone."""

    def __init__(self, side_files: SideFiles, has_pairs: bool) -> None:
        config = side_files.table(SETTINGS)
        prompts = config["prompts"] if isinstance(config.get("prompts"), dict) else {}
        default = str(config.get("default_prompt_name"))
        roles = (("query", default), ("document", "passage", "corpus", default)) if has_pairs else ((default,),)
        names = [next((name for name in role if prompts.get(name)), "") for role in roles]
        self.texts = [str(prompts.get(name, "")) for name in names]
        if config and all(name in names for name in prompts if prompts[name]):
            side_files.use(SETTINGS, ("prompts",) if has_pairs else ("prompts", "default_prompt_name"))


def _tensors_in(content: bytes) -> dict[str, Value]:
    """A safetensors file is the length of a header, that header in JSON, and the values."""
    start = 8 + int.from_bytes(content[:8], "little")

    def tensor(entry: dict[str, Any]) -> Value:
        begin, end = entry["data_offsets"]
        kind = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}[entry["dtype"]]
        values = np.frombuffer(content[start + begin : start + end], kind).reshape(entry["shape"])
        return (values.astype("<u4") << 16).view("<f4") if entry["dtype"] == "BF16" else values.astype(np.float32)

    return {name: tensor(entry) for name, entry in json.loads(content[8:start]).items() if name != "__metadata__"}
