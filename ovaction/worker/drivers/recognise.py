"""Whether a model is a decoder."""

import dataclasses
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from ovaction.models import ShippedData
from ovaction.worker.context import Context
from ovaction.worker.drivers.decoder import EXACT, Driver
from ovaction.worker.drivers.decoder_ports import (
    Decoder,
    Unrecognised,
    config_of,
    decoder_by_ports,
    is_cache,
    joined,
    table_rows,
)
from ovaction.worker.drivers.logits import apart
from ovaction.worker.faults import Fault, detached
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version, version_of

_DECODER_CLASSES = ("ForCausalLM", "LMHeadModel")
# Dynamic quantization lets later tokens move earlier logits, though by less than earlier tokens do.
_MOST_FORESIGHT = 0.4
# For as long as a job lasts, by the model's path. It takes a run to find out.
_causal: WeakKeyDictionary[Context, dict[str, bool]] = WeakKeyDictionary()


def recognise(version: Version, session: Session | None = None) -> Decoder | None:
    """A model with no cache and no config.json has to be run. Without `session`, it is then loaded for that."""
    try:
        return decoder_or_none(version, session)
    except Unrecognised:
        return None


def decoder_or_none(version: Version, session: Session | None) -> Decoder | None:
    """Raises Unrecognised for a model that only looks like one."""
    ports = (*version.interface.inputs, *version.interface.outputs)
    names = {port.name for port in ports}
    if version.model.parts:
        return whole_decoder(version) if version.model.lead == version.model.path else None
    if "logits" not in names or names.isdisjoint({"input_ids", "inputs_embeds"}):
        return None
    config = config_of(version)
    classes = config.get("architectures")
    classes = [str(name) for name in classes] if isinstance(classes, list) else []
    has_cache = version.is_stateful or any(map(is_cache, ports))
    if has_cache or any(name.endswith(_DECODER_CLASSES) for name in classes):
        return decoder_by_ports(version, config)
    if classes:
        return None
    try:
        decoder = decoder_by_ports(version, config)
    except Unrecognised:
        return None
    known = _causal.setdefault(version.context, {})
    if version.path not in known:
        known[version.path] = _scores_its_tokens(decoder) and _is_causal(decoder, session)
    return decoder if known[version.path] else None


def whole_decoder(part: Version) -> Decoder:
    """The encoder-decoder that this is a part of. Raises Unrecognised."""
    parts = {role: _sibling(part, role, path) for role, path in part.model.decoding_parts.items()}
    lead = parts.get("decoder") or parts.get("decoder_merged")
    if lead is None or "encoder" not in parts:
        raise Unrecognised("it lacks its encoder, or a decoder that takes the prompt")
    config = config_of(lead)
    first = decoder_by_ports(lead, config, parts["encoder"])
    if first.has_cache or "decoder_with_past" not in parts:
        return first
    return joined(first, decoder_by_ports(parts["decoder_with_past"], config, parts["encoder"]))


def _sibling(part: Version, role: str, path: str) -> Version:
    """It runs as this part does, and has its samples."""
    if path == part.model.path:
        return part
    model = replace(part.model, path=path, data=ShippedData(), original=None)
    try:
        version = version_of(model, replace(part.settings, inputs={}, reshape=False), part.hooks, part.context)
    except Fault as fault:
        raise Unrecognised(f"its {role} can't be read: {detached(fault).message.rstrip('.')}") from None
    return dataclasses.replace(version, openvino=part.openvino, on_reference=part.on_reference)


def recognise_whole(version: Version) -> Decoder | None:
    """As `recognise`, but any part of an encoder-decoder stands for all of it."""
    try:
        return whole_decoder(version) if version.model.parts else decoder_or_none(version, None)
    except Unrecognised:
        return None


def why_undriven(version: Version) -> str | None:
    """For a model that no loop has run: a clause, where it has a state or a cache that single calls leave untried."""
    ports = (*version.interface.inputs, *version.interface.outputs)
    takes_tokens = any(port.name in ("input_ids", "inputs_embeds", "beam_idx") for port in ports)
    if not (version.model.parts or (takes_tokens and (version.is_stateful or any(map(is_cache, ports))))):
        return None
    try:
        decoder = whole_decoder(version) if version.model.parts else decoder_or_none(version, None)
    except Unrecognised as why:
        return str(why)
    return "the two versions don't decode alike" if decoder else 'it doesn\'t turn "input_ids" into "logits"'


def _scores_its_tokens(decoder: Decoder) -> bool:
    """A token classifier has fewer logits than its table has tokens. A table may be out of sight, if it is packed."""
    rows = table_rows(decoder.version)
    return decoder.vocabulary is None or not rows or decoder.vocabulary in rows


def _is_causal(decoder: Decoder, session: Session | None) -> bool:
    """Whether a token's logits depend on the tokens before it, and not on those after it."""
    try:
        driver = Driver(decoder, session or decoder.version.compiled())
        ours, others = driver.seeded(12), driver.seeded(12, seed=1)
        rows = (ours, ours[:1] + others[1:5] + ours[5:], ours[:6] + others[6:])
        usual, other_past, other_future = (driver.start().feed([row]) for row in rows)
        if len(usual) != len(ours):
            return False
        memory, foresight = apart(other_past[5], usual[5]), apart(other_future[5], usual[5])
        return foresight < _MOST_FORESIGHT * memory and (foresight <= EXACT or driver.rounding > EXACT)
    except Fault as fault:
        if fault.reason == "out-of-memory":
            raise
        return False
