"""Side files that transformers reads in place of others, so that adding one changes the model."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ovaction.side_files.revised import REVISED, as_jinja_reads
from ovaction.side_files.summary import Meaning, digest_of, is_abridged, opaque


class Place(NamedTuple):
    file: str
    keys: tuple[str, ...] = ()


_PREPROCESSOR = Place("preprocessor_config.json")
_TEMPLATE = "chat_template.jinja"
# Each row says one thing in several places, and the first that is there counts.
_RANKINGS = (
    (Place("processor_config.json", ("image_processor",)), _PREPROCESSOR),
    (Place("processor_config.json", ("feature_extractor",)), _PREPROCESSOR),
    (Place("processor_config.json", ("video_processor",)), Place("video_preprocessor_config.json")),
    (Place(_TEMPLATE), *(Place(name, ("chat_template",)) for name in ("chat_template.json", "tokenizer_config.json"))),
    (Place("tokenizer.json", ("model", "vocab")), Place("vocab.json"), Place("vocab.txt")),
    (Place("generation_config.json"), Place("config.json")),
)


def outranked_by(
    added: str, before: Mapping[str, Meaning], after: Mapping[str, Meaning]
) -> Iterator[tuple[str, Meaning, Meaning]]:
    """Each file that an added one is now read in place of, with what that file said and what the added one says."""
    for ranking in _RANKINGS:
        old, new = (next((one for one in ranking if _at(one, side) is not None), None) for side in (before, after))
        if not (old and new and new.file == added and ranking.index(new) < ranking.index(old)):
            continue
        was, now = _at(old, before), _at(new, after)
        if old.file == "config.json" and isinstance(was, dict) and isinstance(now, dict):
            shared = [key for key in now if key in was]  # the rest of each is about other things
            was, now = ({key: side[key] for key in shared} for side in (was, now))
        yield old.file, was, now


def _at(place: Place, files: Mapping[str, Meaning]) -> Meaning:
    part = files.get(place.file)
    if place.file == _TEMPLATE and _TEMPLATE in files.get(REVISED, {}):
        return opaque("a long text", files[REVISED][_TEMPLATE])
    for key in place.keys:
        if not is_abridged(part):
            part = part.get(key) if isinstance(part, dict) else None
    return opaque("a long text", digest_of(as_jinja_reads(part))) if isinstance(part, str) else part
