"""Corrections to a meaning, which can't go into its spelling because baselines and accept tokens hold that."""

import re
from collections.abc import Collection, Mapping

from ovaction.side_files.summary import Meaning, is_abridged

# An entry among a model's summaries. It has, by file, a digest that decides where the summary can't.
REVISED = "#revised"

_TOKENIZER_IR = re.compile(r"(.*/)?openvino_(de)?tokenizer\.xml")
_SERIAL_NUMBER = re.compile(r"\b([A-Z][A-Za-z0-9]*)_\d+\b")  # as in Parameter_575


def is_template(name: str) -> bool:
    return name.lower().endswith((".jinja", ".jinja2", ".j2"))


def is_tokenizer_graph(name: str) -> bool:
    return bool(_TOKENIZER_IR.fullmatch(name))


def as_jinja_reads(template: str) -> str:
    """Every blank of a template reaches the model, but for the kind of its line ends, and the last of them."""
    return re.sub(r"\r\n?", "\n", template).removesuffix("\n")


def revised(name: str, meaning: Meaning) -> Meaning:
    """The meaning without more of what each export writes anew."""
    if is_tokenizer_graph(name):
        return _without_serial_numbers(meaning, "")
    if isinstance(meaning, dict) and "__version__" in meaning:
        return {key: value for key, value in meaning.items() if key != "__version__"}
    return meaning


def as_first_stored(summaries: Mapping[str, Meaning], inferred: Collection[str]) -> dict[str, Meaning]:
    """The summaries that an accept token was made from, before side files were inferred or revised."""
    return {name: summary for name, summary in summaries.items() if name != REVISED and name not in inferred}


def _without_serial_numbers(part: Meaning, key: str) -> Meaning:
    if isinstance(part, list):
        return [_without_serial_numbers(item, key) for item in part]
    if isinstance(part, dict) and not is_abridged(part):
        if part.get("name") == "OpenVINO Runtime":
            return {}
        return {name: _without_serial_numbers(item, name) for name, item in part.items()}
    if isinstance(part, str) and key in ("name", "names", "output_names"):
        # A tensor's names are a set, which is written in any order.
        return ",".join(sorted(_SERIAL_NUMBER.sub(r"\1", part).split(",")))
    return part
