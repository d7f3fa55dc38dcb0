"""Finds the models that only have another id."""

from collections.abc import Sequence

from ovaction.models import Model
from ovaction.sources.git.contents import Contents


def find_moves(gone: Sequence[Model], added: Sequence[Model], contents: Contents) -> dict[str, Model]:
    """By the new id, the model that had the same bytes. Of several, it is the one whose files are most alike."""
    by_hash: dict[str, list[Model]] = {}
    for old in gone if added else ():
        if not old.refusal:
            by_hash.setdefault(next(contents.hashes(old.path)), []).append(old)
    candidates = [
        (_likeness(old, new, contents), new.id, old)
        for new in (added if by_hash else ())
        if not new.refusal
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


def _likeness(old: Model, new: Model, contents: Contents) -> tuple[bool, int]:
    same_data = len(old.files) == len(new.files) and all(map(contents.same, old.files, new.files))
    return same_data, len(set(old.id.split("/")) & set(new.id.split("/")))
