"""Tells from their names which models are quantized or half-precision copies of another."""

import posixpath
import re
from collections.abc import Collection

_SUFFIXES = "fp16|f16|bf16|float16|q?u?int[48]|quantized|quant|qdq|q[48](?:f16)?|bnb4"
# Optimum names the processor after the type, as in model_qint8_avx512.onnx.
_COPY = re.compile(rf"(?P<stem>.+?)(?:[_.-](?:{_SUFFIXES}))+(?:_(?:arm64|avx\w+))?(?P<extension>\.onnx)", re.IGNORECASE)


def likely_sources(ids: Collection[str]) -> dict[str, str]:
    """For each copy's id, the name of the model beside it that it seems to be made from."""
    sources = {}
    for model_id in ids:
        folder, name = posixpath.split(model_id)
        copy = _COPY.fullmatch(name)
        if copy and posixpath.join(folder, copy["stem"] + copy["extension"]) in ids:
            sources[model_id] = copy["stem"] + copy["extension"]
    return sources
