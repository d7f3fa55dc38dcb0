"""Named sets of rules for well-known zoos."""

import csv
import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from ovaction.config.settings import Rule
from ovaction.config.values import PostprocessStep

MODEL_ZOO = "onnx-model-zoo"

# OpenVINO pads the third output, the indices of the chosen boxes, with -1.
_UNPAD = PostprocessStep(output=2, drop=-1)
_POSTPROCESS = {
    "yolov3": (_UNPAD, PostprocessStep(output=2, add_axis=0)),
    "tinyyolov3": (_UNPAD, PostprocessStep(output=2, reshape=(0, -1, 3))),
    "tiny-yolov3-11": (_UNPAD, PostprocessStep(output=2, reshape=(0, -1, 3))),
}


def for_folder(folder: str) -> str:
    """Names the preset's rule for a folder that the model's id doesn't show."""
    return f"{MODEL_ZOO}/{folder}"


def preset_rules(presets: Iterable[str], model_id: str) -> Iterator[tuple[str, Rule]]:
    """Each rule that applies to the model, weakest first, after the words that name it in a report."""
    for preset in presets:
        folder = preset.partition("/")[2] or os.path.basename(os.path.dirname(model_id))
        rules = _model_zoo_rules()
        # OpenVINO's tests drop the last suffix, so mobilenetv2-1.0 is listed as mobilenetv2-1.
        rule = rules.get(folder) or rules.get(os.path.splitext(folder)[0])
        if rule:
            yield f'the rule "{rule.match}" of the preset {MODEL_ZOO}', rule


@functools.cache
def _model_zoo_rules() -> dict[str, Rule]:
    lines = Path(__file__).with_name("model_zoo_tolerances.csv").read_text("utf-8").splitlines()
    rules = {}
    for row in csv.DictReader(line for line in lines if not line.startswith("#")):
        folder = row.pop("folder")
        table = {"match": folder, "postprocess": _POSTPROCESS.get(folder), **row}
        rules[folder] = msgspec.convert(table, Rule, strict=False)
    return rules
