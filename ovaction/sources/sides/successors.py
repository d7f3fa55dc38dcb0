"""Finds the other side's version of a model whose id is new."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ovaction.config.options import Options
from ovaction.config.plan import ruled
from ovaction.errors import ConfigError, did_you_mean
from ovaction.models import Model
from ovaction.sources.discover.model_ports import ModelPorts, ports_of
from ovaction.sources.git.contents import GitContents
from ovaction.text import one_line

# Model servers keep the versions of NAME in NAME/1/, NAME/2/ and so on.
_SERVED = re.compile(r"(?P<name>(?:.*/)?)(?P<number>[0-9]{1,18})/(?P<file>(?:model\.onnx/)?[^/]+)", re.DOTALL)
_VERSION = re.compile(r"(?:^|[-_./ ])v([0-9]{1,18}(?:[._][0-9]{1,18})*)(?=[-_./ ])", re.IGNORECASE)
_RETIRED = re.compile(r"archived?|archives|old|legacy|deprecated|retired|backups?|bak|prev(ious)?|attic")
_WORD = re.compile(r"[^\W_]+")
# These tell a model's versions or parts apart, and unrelated models have them in common.
_COMMON_WORD = re.compile(
    r"(models?|net|onnx\w*|openvino|xml|ir|best|last|final|latest|old|new|export(ed)?|weights|inference|v|version"
    r"|b?fp?|u?int|q|q\d+f|bnb|quant\w*|opt(imized)?|o|sim(plified)?|encoder|decoder|merged|with|past|)\d*"
)


def named_predecessors(our_ids: Collection[str], their_ids: Collection[str], options: Options) -> dict[str, str]:
    """Those that ids and rules settle. `replaces` is spent once the other side has the model itself."""
    known = set(their_ids)
    new_ids = [model_id for model_id in our_ids if model_id not in known and options.selects(model_id)]
    named = served_predecessors(new_ids, their_ids)
    for model_id in new_ids:
        earlier = ruled("replaces", model_id, options)
        if earlier in known:
            named[model_id] = earlier
        elif earlier and earlier not in our_ids:
            fix = did_you_mean(earlier, known) or " Give the id that its reports show."
            raise ConfigError(
                one_line(f'"{model_id}" replaces "{earlier}", but the other side has no such model.{fix}')
            )
    return named


def served_predecessors(new_ids: Collection[str], their_ids: Collection[str]) -> dict[str, str]:
    """For NAME/3/FILE, the other side's highest version below it, which is what was being served."""
    versions: dict[str, dict[int, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for old in filter(None, map(_SERVED.fullmatch, their_ids if new_ids else ())):
        versions[old["name"]][int(old["number"])][old["file"]] = old[0]
    found = {}
    for new in filter(None, map(_SERVED.fullmatch, new_ids)):
        known, number = versions[new["name"]], int(new["number"])
        files = known[max((each for each in known if each < number), default=-1)]
        if number in known or not files:
            continue
        if new["file"] in files:
            found[new[0]] = files[new["file"]]
        elif len(files) == 1 and sum(other.startswith(new[0][: new.start("file")]) for other in new_ids) == 1:
            (found[new[0]],) = files.values()
    return found


def versioned_predecessors(new_ids: Collection[str], their_ids: Collection[str]) -> dict[str, str]:
    """For net_v3.onnx, the other side's highest version below it, such as net_v2.onnx or else net.onnx."""
    versions = defaultdict(list)
    for old in their_ids if new_ids else ():
        versions[_VERSION.sub("", old).lstrip("/")].append((_version_of(old), old))
    found = {}
    for new in new_ids:
        lower = [one for one in versions[_VERSION.sub("", new).lstrip("/")] if one[0] < _version_of(new)]
        if lower:
            found[new] = max(lower)[1]
    return found


def _version_of(model_id: str) -> list[int]:
    return [int(number) for mark in _VERSION.findall(model_id) for number in re.split("[._]", mark)]


def is_archived(model_id: str) -> bool:
    return any(map(_RETIRED.fullmatch, _WORD.findall(model_id.lower())))


def find_moves(gone: Sequence[Model], added: Sequence[Model], contents: GitContents) -> dict[str, Model]:
    """By the new id, the model that had the same bytes. Of several, it is the one whose files are most alike."""
    by_hash: dict[str, list[Model]] = {}
    for old in gone if added else ():
        by_hash.setdefault(next(contents.hashes(old.path)), []).append(old)
    candidates = [
        (_likeness(old, new, contents), new.id, old)
        for new in (added if by_hash else ())
        for digest in contents.hashes(new.path)
        for old in by_hash.get(digest, ())
    ]
    moves: dict[str, Model] = {}
    taken = set()
    for _, new_id, old in sorted(candidates, key=lambda candidate: candidate[0], reverse=True):
        if new_id not in moves and old.id not in taken:
            moves[new_id] = old
            taken.add(old.id)
    return moves


def _likeness(old: Model, new: Model, contents: GitContents) -> tuple[bool, int]:
    same_data = len(old.files) == len(new.files) and all(map(contents.same, old.files, new.files))
    return same_data, len(set(old.id.split("/")) & set(new.id.split("/")))


class Successors(NamedTuple):
    certain: dict[str, Model]  # by the new id
    doubtful: dict[str, list[str]]  # for a new id, the removed ones that it may succeed


class _Traits(NamedTuple):
    name: str  # without what tells versions apart; may be empty
    words: set[str]  # all of the id's
    common_words: set[str]
    ports: ModelPorts | None
    role: str | None  # in an encoder-decoder


def find_successors(gone: Sequence[Model], added: Sequence[Model], contents: GitContents) -> Successors:
    """Pairs two models that share their name or their interface, where each is more like the other than any rival."""
    if not (gone and added):
        return Successors({}, {})
    contents.fill(model.path for model in (*gone, *added))
    before = {model.id: _traits_of(model) for model in gone}
    after = {model.id: _traits_of(model) for model in added}
    ranks = {(old, new): rank for old in before for new in after if (rank := _rank(before[old], after[new]))}
    by_id = {model.id: model for model in gone}
    certain: dict[str, Model] = {}
    while pairs := _each_others_best(ranks):
        certain |= {new: by_id[old] for old, new in pairs.items()}
        ranks = {(old, new): rank for (old, new), rank in ranks.items() if old not in pairs and new not in certain}
    doubtful = defaultdict(list)
    for old, new in ranks:
        doubtful[new].append(old)
    return Successors(certain, doubtful)


def _traits_of(model: Model) -> _Traits:
    parts = [_WORD.findall(part) for part in os.path.splitext(model.id.lower())[0].split("/")]
    names = ("-".join(word.rstrip("0123456789") for word in part if not _COMMON_WORD.fullmatch(word)) for part in parts)
    name = next(filter(None, reversed(list(names))), "")
    words = {word for part in parts for word in part}
    role = model.role if "decoder" in model.parts or model.role != "decoder_merged" else "decoder"
    return _Traits(name, words, set(filter(_COMMON_WORD.fullmatch, words)), ports_of(model.path), role)


def _rank(old: _Traits, new: _Traits) -> tuple[int, ...]:
    """Higher is more alike. Empty where nothing says that they are one model."""
    if old.role and new.role and old.role != new.role:
        return ()
    same_name = bool(old.name or (old.role and new.role)) and old.name == new.name
    same_shapes = _same_shapes(old.ports, new.ports) if old.ports and new.ports else 0
    if not (same_name or same_shapes):
        return ()
    same_common_words = old.common_words == new.common_words
    return same_name, same_shapes, len(old.words & new.words), same_common_words


def _same_shapes(old: ModelPorts, new: ModelPorts) -> int:
    """Of the inputs and of the outputs. Exporters call any model's ports "input" and "output", so names won't do."""
    if (old.inputs.keys(), old.outputs.keys()) != (new.inputs.keys(), new.outputs.keys()):
        return 0
    return (old.inputs == new.inputs) + (old.outputs == new.outputs)


def _each_others_best(ranks: dict[tuple[str, str], tuple[int, ...]]) -> dict[str, str]:
    """The new id by the old one."""
    best: dict[tuple[int, str], list[tuple[str, str]]] = {}
    for pair in sorted(ranks, key=ranks.__getitem__, reverse=True):
        for end in enumerate(pair):
            leaders = best.setdefault(end, [])
            if not leaders or ranks[leaders[0]] == ranks[pair]:
                leaders.append(pair)
    return dict(pair for pair in ranks if all(best[end] == [pair] for end in enumerate(pair)))
