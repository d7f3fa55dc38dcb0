"""Whether a model is a decoder."""

from weakref import WeakKeyDictionary

from ovaction.worker.context import Context
from ovaction.worker.drivers.decoder import EXACT, Driver
from ovaction.worker.drivers.decoder_ports import (
    Decoder,
    Unrecognised,
    config_of,
    decoder_by_ports,
    is_cache,
    table_rows,
)
from ovaction.worker.drivers.logits import apart
from ovaction.worker.faults import Fault
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version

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


def why_undriven(version: Version) -> str | None:
    """For a model that no loop has run: a clause, where it has a state or a cache that single calls leave untried."""
    ports = (*version.interface.inputs, *version.interface.outputs)
    takes_tokens = any(port.name in ("input_ids", "inputs_embeds", "beam_idx") for port in ports)
    if not (takes_tokens and (version.is_stateful or any(map(is_cache, ports)))):
        return None
    try:
        decoder = decoder_or_none(version, None)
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
