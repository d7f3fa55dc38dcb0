"""Says what differs between two meanings, or two summaries, in a few phrases. Pure functions."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ovaction.records.changes import FileUse, SideFileChange
from ovaction.side_files.precedence import outranked_by
from ovaction.side_files.revised import REVISED, revised
from ovaction.side_files.summary import ENTRIES, KIND, METADATA, Meaning, digest_of, is_abridged, is_numbered, noun_for
from ovaction.text import first_few, one_line

MOST_FOR_A_FILE = 5
_MOST_COUNTED = 1000
_MOST_CHARACTERS = 60
_PLURALS = {"class": "classes", "entry": "entries"}
_MORE_CLASSES = re.compile(r"characters?|alphabet|charset|label_names|.*categories|(.*[-_.])?label")

Path = tuple[str, ...]


class _Difference(NamedTuple):
    what: str
    path: Path
    entries: Collection[int] | None = ()  # the numbers of the classes or tokens that differ; None where unknown
    noun: str = "entry"


def side_file_changes(
    before: Mapping[str, Meaning], after: Mapping[str, Meaning], used: Mapping[str, FileUse] = {}
) -> list[SideFileChange]:
    """`used` has what labelled samples went through, by file. A difference within that is harmless."""
    changes = []
    for name in sorted((before.keys() | after.keys()) - {REVISED}):
        file = one_line(name, 200)
        if name == METADATA:
            changes += _of_metadata(before.get(name, {}), after.get(name, {}), used.get(name))
        elif name not in before:
            changes += _of_added(name, before, after, used.get(name))
        elif name not in after:
            changes.append(SideFileChange(file, "removed", harmless=used.get(name) == FileUse()))
        else:
            changes += _of_kept(name, before, after, used.get(name))
    return changes


def _of_added(
    name: str, before: Mapping[str, Meaning], after: Mapping[str, Meaning], use: FileUse | None
) -> list[SideFileChange]:
    changes = [
        SideFileChange(one.file, f"added, and read in place of {outranked}: {one.what}", use == FileUse())
        for outranked, was, now in outranked_by(name, before, after)
        for one in _of_file(name, was, now, None)
    ]
    return changes or [SideFileChange(one_line(name, 200), "added", harmless=True)]


def _of_kept(
    name: str, before: Mapping[str, Meaning], after: Mapping[str, Meaning], use: FileUse | None
) -> list[SideFileChange]:
    was, now = (side.get(REVISED, {}).get(name) for side in (before, after))
    if was and was == now:
        return []
    changes = _of_file(name, revised(name, before[name]), revised(name, after[name]), use)
    if was and now and not changes:
        return [SideFileChange(one_line(name, 200), "its blanks differ", harmless=use == FileUse())]
    return changes


def differences(file: str, old: Meaning, new: Meaning) -> list[str]:
    return [change.what for change in _of_file(file, old, new, None)]


def _of_metadata(old: Meaning, new: Meaning, use: FileUse | None) -> list[SideFileChange]:
    """Tools add notes of their own there, so a new key is like a new file, unless OpenVINO obeys it."""
    if is_abridged(new) and not old:
        return [SideFileChange(METADATA, "added", harmless=True)]
    kept = new
    if all(isinstance(side, dict) and not is_abridged(side) for side in (old, new)):
        kept = {key: value for key, value in new.items() if key in old or key.startswith("runtime_options/")}
    return _of_file(METADATA, old, kept, use) + _of_file(METADATA, kept, new, FileUse())


def _of_file(name: str, old: Meaning, new: Meaning, use: FileUse | None) -> list[SideFileChange]:
    stem = name.rpartition("/")[2].rpartition(".")[0].lower()
    noun = _noun_of(stem) or ("class" if name.endswith(".names") else None)
    if use and use.keys and "id2label" in use.keys and _has_inverse_labels(new):
        use = FileUse((*use.keys, "label2id"), use.entries)
    # A table and its inverse, such as id2label and label2id, tell the same.
    uncovered: dict[str, None] = {}
    covered: dict[str, None] = {}
    for difference in _between(old, new, (), noun):
        if use and _is_covered(difference, use):
            covered[difference.what] = None
        else:
            uncovered[difference.what + _unused_entries(difference, use)] = None
        if len(uncovered) == _MOST_COUNTED:
            break
    file = one_line(name, 200)
    changes = [SideFileChange(file, what) for what in _shortened(list(uncovered))]
    only_covered = [what for what in covered if what not in uncovered]
    return changes + [SideFileChange(file, what, harmless=True) for what in _shortened(only_covered)]


def _has_inverse_labels(config: Meaning) -> bool:
    return isinstance(config, dict) and config.get("label2id") == config.get("id2label")


def _is_covered(difference: _Difference, use: FileUse) -> bool:
    if use.keys is not None and not (difference.path and difference.path[0] in use.keys):
        return False
    if use.entries is None:
        return True
    return difference.entries is not None and set(use.entries).issuperset(difference.entries)


def _unused_entries(difference: _Difference, use: FileUse | None) -> str:
    if use is None or use.entries is None or not difference.entries:
        return ""
    unused = sorted(set(difference.entries).difference(use.entries))
    noun = _plural(difference.noun) if unused[1:] else difference.noun
    return f"; no sample uses {noun} {first_few(list(map(str, unused)), 4)}" if unused else ""


def _shortened(found: list[str]) -> list[str]:
    if len(found) > MOST_FOR_A_FILE:
        more = "many" if len(found) >= _MOST_COUNTED else len(found) - MOST_FOR_A_FILE + 1
        found[MOST_FOR_A_FILE - 1 :] = [f"{more} more differences"]
    return [one_line(what, 300) for what in found]


def _noun_of(key: str) -> str | None:
    return noun_for(key) or ("class" if _MORE_CLASSES.fullmatch(key) else None)


def _between(old: Meaning, new: Meaning, path: Path, noun: str | None) -> Iterator[_Difference]:
    """None is a part that isn't there. `noun` says what the entries are."""
    if old == new:
        return
    if noun and isinstance(old, str) and isinstance(new, str):
        old, new = _names_in(old), _names_in(new)
    if is_abridged(old) or is_abridged(new):
        if digest_of(old) != digest_of(new):
            yield _Difference(_of_abridged(old, new, path, noun), path, None)
    elif path == ("truncation",) and _cut(old) != _cut(new):
        what = f"now cuts at {_cut(new)} tokens" if _cut(new) else f"no longer cuts at {_cut(old)} tokens"
        yield _Difference(what, path)
    elif _is_sequence(old) and _is_sequence(new):
        yield from _of_sequences(old, new, path, noun)
    elif isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            for difference in _between(old.get(key), new.get(key), (*path, key), _noun_of(key)):
                yield difference._replace(entries=None) if noun else difference
    else:
        may_hold_entries = noun or not path or _has_entries(old) or _has_entries(new)
        yield _Difference(_was_and_is(old, new, path), path, None if may_hold_entries else ())


def _has_entries(meaning: Meaning) -> bool:
    return isinstance(meaning, dict) and any(map(_noun_of, meaning))


def _names_in(text: str) -> list[str]:
    """Metadata keeps an alphabet with a character on each line, and model_api its labels with spaces between."""
    return text.split("\n" if "\n" in text else " ")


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


def _of_sequences(old: Meaning, new: Meaning, path: Path, noun: str | None) -> Iterator[_Difference]:
    before, after = _by_position(old), _by_position(new)
    edited = sorted(position for position in before | after if before.get(position, ()) != after.get(position, ()))
    entries: list[int] | None = edited
    if noun == "merge":
        entries = None  # a merge's number is no token's, and it bears on every longer token
    elif noun is None and path:
        values = (*before.values(), *after.values())
        if before.keys() == after.keys() and all(isinstance(value, dict | list) for value in values):
            for position in edited:
                yield from _between(before[position], after[position], (*path, str(position)), None)
            return
        if not all(isinstance(value, str) for value in values):
            entries = []
        if max(len(_as_json(old)), len(_as_json(new))) <= _MOST_CHARACTERS:
            yield _Difference(_of_short_lists(old, new, path), path, entries)
            return
    for what in _of_entries(before, after, edited, noun or "entry"):
        yield _Difference(what if noun else _at(path, what), path, entries, noun or "entry")


def _of_short_lists(old: Meaning, new: Meaning, path: Path) -> str:
    """[0.5, 0.5, 0.5] reads as 0.5 where the other list is as uniform."""
    are_uniform = all(isinstance(side, list) and len(set(map(_as_json, side))) == 1 for side in (old, new))
    return _was_and_is(old[0], new[0], path) if are_uniform and len(old) == len(new) else _was_and_is(old, new, path)


def _of_entries(before: dict[int, Meaning], after: dict[int, Meaning], edited: list[int], noun: str) -> Iterator[str]:
    """Of things that are known by their numbers, as classes and tokens are."""
    old_values = Counter(_as_key(before[position]) for position in edited if position in before)
    new_values = Counter(_as_key(after[position]) for position in edited if position in after)
    if before.keys() == after.keys():
        if old_values != new_values:
            first = edited[0]
            yield from (one.what for one in _between(before[first], after[first], (f"{noun} {first}",), None))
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
            name = f": {_shown(only)}" if values.total() == 1 and isinstance(only, str) else ""
            yield f"{_counted(values.total(), noun)} {verb}{name}"
    moved = (old_values & new_values).total()
    if moved:
        yield f"{_counted(moved, noun)} renumbered"


def _as_key(entry: Meaning) -> object:
    return entry if isinstance(entry, str) else (repr(entry) if isinstance(entry, list) else _as_json(entry),)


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
