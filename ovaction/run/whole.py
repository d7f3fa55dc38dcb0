"""What a shard says of the whole run, so that `merge` can refuse shards of different runs."""

import hashlib
import os
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from ovaction.cache.digests import Digester
from ovaction.config.identity import identity_of
from ovaction.config.options import Options
from ovaction.config.plan import Plan, plan_for
from ovaction.gate.baseline import Baseline
from ovaction.records.runs import Whole
from ovaction.run.gathering import Zoo
from ovaction.sources.content import head_of, is_lfs_pointer, is_text


def whole_of(options: Options, zoo: Zoo, baseline: Baseline | None, digester: Digester) -> Whole | None:
    if not options.shard or options.shard.count == 1:
        return None
    # What is particular to a machine, or is compared by itself.
    config = replace(
        options.config,
        jobs=None,
        cache_dir=None,
        result_cache_size="0",
        explain_budget=0.0,
        sources=(),
        baseline=None,
        against=None,
        openvino=None,
    )
    hooked = [pattern for pattern, _ in options.postprocess]
    settings = (config, options.xfail, options.no_xfail, options.samples, options.labels, hooked)
    # A downloaded source has a revision instead, and a shard doesn't download the others' models.
    local = [model for model in zoo.found if not model.downloaded and not model.refusal and options.selects(model.id)]
    plans = [plan_for(model, zoo.options or options) for model in local]
    identities = [identity_of(plan.model, plan.settings) for plan in plans]
    paths = [path for identity in identities for path in identity.paths]
    contents = [digester.of_file(path) for path in _as_checked_out(paths, plans, zoo.working_folder)]
    return Whole(_digest(settings), _digest(baseline), _digest(([one.outline for one in identities], contents)))


def _as_checked_out(paths: list[str], plans: Sequence[Plan], working_folder: str) -> list[str]:
    """These files, the models' tolerance files, and whatever may be their weights."""

    def as_checked_out(path: str) -> str:
        # In a copy of the working folder, each shard has replaced other Git LFS pointers.
        original = os.path.abspath(os.path.relpath(path, working_folder))
        return original if os.path.exists(original) else path

    tolerances = [path for plan in plans for path in plan.model.data.tolerance_files]
    files = dict.fromkeys(map(as_checked_out, paths + tolerances))
    folders = dict.fromkeys(os.path.dirname(as_checked_out(plan.model.path)) for plan in plans)
    neighbours = [path for folder in folders for path in _files_in(folder) if path not in files]
    # Only a worker can tell which of these a model names. Text is no weights, and may be a shard's own log.
    return [*files, *(path for path in neighbours if not _is_text(head_of(path)))]


def _files_in(folder: str) -> list[str]:
    with os.scandir(folder) as entries:
        paths = [entry.path for entry in entries if entry.is_file(follow_symlinks=False) and entry.name[0] != "."]
    return sorted(path for path in paths if os.access(path, os.R_OK))


def _is_text(head: bytes) -> bool:
    return is_text(head) and not is_lfs_pointer(head)


def _digest(facts: object) -> str:
    return hashlib.sha256(ascii(msgspec.to_builtins(facts, order="deterministic")).encode()).hexdigest()[:16]
