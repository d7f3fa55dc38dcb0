"""Says what differs between two meanings, or two summaries, in a few phrases. Pure functions."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice

from ovaction.records.changes import SideFileChange
from ovaction.side_files.summary import ENTRIES, KIND, METADATA, Meaning, digest_of, is_abridged, is_numbered, noun_for
from ovaction.text import one_line

MOST_FOR_A_FILE = 5
_MOST_COUNTED = 1000
_MOST_CHARACTERS = 60
_PLURALS = {"class": "classes", "entry": "entries"}

Path = tuple[str, ...]


def side_file_changes(before: Mapping[str, Meaning], after: Mapping[str, Meaning]) -> list[SideFileChange]:
    changes = []
    for name in sorted(before.keys() | after.keys()):
        file = one_line(name, 200)
        if name not in before:
            changes.append(SideFileChange(file, "added", harmless=True))
        elif name == METADATA:
            changes += _of_metadata(before[name], after.get(name, {}))
        elif name not in after:
            changes.append(SideFileChange(file, "removed"))
        else:
            changes += [SideFileChange(file, what) for what in differences(name, before[name], after[name])]
    return changes


def _of_metadata(old: Meaning, new: Meaning) -> list[SideFileChange]:
    """Tools add notes of their own there, so a new key is like a new file."""
    kept = new
    if all(isinstance(side, dict) and not is_abridged(side) for side in (old, new)):
        kept = {key: value for key, value in new.items() if key in old}
    lost = [SideFileChange(METADATA, what) for what in differences(METADATA, old, kept)]
    return lost + [SideFileChange(METADATA, what, harmless=True) for what in differences(METADATA, kept, new)]


def differences(file: str, old: Meaning, new: Meaning) -> list[str]:
    stem = file.rpartition("/")[2].rpartition(".")[0].lower()
    noun = noun_for(stem) or ("class" if file.endswith(".names") else None)
    # A table and its inverse, such as id2label and label2id, tell the same.
    found = list(dict.fromkeys(islice(_between(old, new, (), noun), _MOST_COUNTED)))
    if len(found) > MOST_FOR_A_FILE:
        more = "many" if len(found) == _MOST_COUNTED else len(found) - MOST_FOR_A_FILE + 1
        found[MOST_FOR_A_FILE - 1 :] = [f"{more} more differences"]
    return [one_line(what, 300) for what in found]


def _between(old: Meaning, new: Meaning, path: Path, noun: str | None) -> Iterator[str]:
    """None is a part that isn't there. `noun` says what the entries are."""
    if old == new:
        return
    if is_abridged(old) or is_abridged(new):
        if digest_of(old) != digest_of(new):
            yield _of_abridged(old, new, path, noun)
    elif path == ("truncation",) and _cut(old) != _cut(new):
        yield f"now cuts at {_cut(new)} tokens" if _cut(new) else f"no longer cuts at {_cut(old)} tokens"
    elif _is_sequence(old) and _is_sequence(new):
        yield from _of_sequences(old, new, path, noun)
    elif isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _between(old.get(key), new.get(key), (*path, key), noun_for(key))
    else:
        yield _was_and_is(old, new, path)


def _of_abridged(old: Meaning, new: Meaning, path: Path, noun: str | None) -> str:
    old_count, new_count = _count(old), _count(new)
    if old_count is None or new_count is None:
        return _at(path, "the content differs") if _shown(old) == _shown(new) else _was_and_is(old, new, path)
    entry = noun or "entry"
    if old_count == new_count:
        what = f"the {_plural(entry)} differ"
    else:
        what = f"had {_counted(old_count, entry)}, has {new_count:,}"
    return what if noun else _at(path, what)


def _of_sequences(old: Meaning, new: Meaning, path: Path, noun: str | None) -> Iterator[str]:
    before, after = _by_position(old), _by_position(new)
    values = (*before.values(), *after.values())
    if noun is None and path:
        if before.keys() == after.keys() and all(isinstance(value, dict | list) for value in values):
            for position, value in before.items():
                yield from _between(value, after[position], (*path, str(position)), None)
            return
        if max(len(_as_json(old)), len(_as_json(new))) <= _MOST_CHARACTERS:
            yield _of_short_lists(old, new, path)
            return
    for what in _of_entries(before, after, noun or "entry"):
        yield what if noun else _at(path, what)


def _of_short_lists(old: Meaning, new: Meaning, path: Path) -> str:
    """[0.5, 0.5, 0.5] reads as 0.5 where the other list is as uniform."""
    are_uniform = all(isinstance(side, list) and len(set(map(_as_json, side))) == 1 for side in (old, new))
    return _was_and_is(old[0], new[0], path) if are_uniform and len(old) == len(new) else _was_and_is(old, new, path)


def _of_entries(before: dict[int, Meaning], after: dict[int, Meaning], noun: str) -> Iterator[str]:
    """Of things that are known by their numbers, as classes and tokens are."""
    edited = sorted(position for position in before.keys() & after.keys() if before[position] != after[position])
    old_values = Counter(_as_json(before[position]) for position in (*edited, *before.keys() - after.keys()))
    new_values = Counter(_as_json(after[position]) for position in (*edited, *after.keys() - before.keys()))
    if before.keys() == after.keys():
        if old_values != new_values:
            first = edited[0]
            yield from _between(before[first], after[first], (f"{noun} {first}",), None)
            if edited[1:]:
                yield f"{_counted(len(edited), noun)} differ in all"
        elif len(edited) == 2:
            yield f"{_plural(noun)} {edited[0]} and {edited[1]} swapped"
        else:
            yield f"{_counted(len(edited), noun)} reordered"
        return
    for verb, values in (("added", new_values - old_values), ("removed", old_values - new_values)):
        if values:
            only = next(iter(values))
            name = f": {one_line(only, _MOST_CHARACTERS)}" if values.total() == 1 and only[0] == '"' else ""
            yield f"{_counted(values.total(), noun)} {verb}{name}"
    moved = (old_values & new_values).total()
    if moved:
        yield f"{_counted(moved, noun)} renumbered"


def _is_sequence(meaning: Meaning) -> bool:
    return isinstance(meaning, list) or (isinstance(meaning, dict) and is_numbered(meaning))


def _by_position(sequence: Meaning) -> dict[int, Meaning]:
    if isinstance(sequence, list):
        return dict(enumerate(sequence))
    return {int(key): value for key, value in sequence.items()}


def _cut(truncation: Meaning) -> int | None:
    length = truncation.get("max_length") if isinstance(truncation, dict) else None
    return length if isinstance(length, int) else None


def _count(meaning: Meaning) -> int | None:
    if is_abridged(meaning):
        return meaning[ENTRIES] if isinstance(meaning.get(ENTRIES), int) else None
    return len(meaning) if isinstance(meaning, dict | list) else None


def _was_and_is(old: Meaning, new: Meaning, path: Path) -> str:
    if path and old is None:
        return _at(path, f"added, is {_shown(new)}")
    if path and new is None:
        return _at(path, f"removed, was {_shown(old)}")
    if _shown(old) == _shown(new):
        return _at(path, "the content differs")
    return _at(path, f"was {_shown(old)}, is {_shown(new)}")


def _shown(meaning: Meaning) -> str:
    if is_abridged(meaning) and KIND in meaning:
        return str(meaning[KIND])
    text, count = _as_json(meaning), _count(meaning)
    if count is not None and (is_abridged(meaning) or len(text) > _MOST_CHARACTERS):
        return _counted(count, "entry")
    return one_line(text, _MOST_CHARACTERS)


def _as_json(meaning: Meaning) -> str:
    return json.dumps(meaning, ensure_ascii=False, sort_keys=True)


def _at(path: Path, what: str) -> str:
    return f"{one_line('.'.join(path), 100)}: {what}" if path else what


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun if number == 1 else _plural(noun)}"


def _plural(noun: str) -> str:
    return _PLURALS.get(noun, f"{noun}s")
