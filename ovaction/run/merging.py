"""Joins the results of shards or devices into one run."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from ovaction.errors import ConfigError
from ovaction.gate.judge import conclude
from ovaction.records.runs import Judged, Part, Run, Selection, Shard
from ovaction.records.terms import Precision
from ovaction.reports.coverage import operator_coverage
from ovaction.reports.folder import read_results

T = TypeVar("T")

# Parts that differ in one of these judged different things, so their sum would be no run's result.
_MUST_AGREE: dict[str, Callable[[Run], object]] = {
    "the command (run or validate)": lambda run: run.mode,
    "--fail-on": lambda run: run.fail_on,
    "the OpenVINO version": lambda run: run.environment.openvino_build,
}
_SHARDS_MUST_AGREE: dict[str, Callable[[Run], object]] = {
    "the sources or filters": lambda run: replace(run.selection, digest="", left_out=0),
    "the models that they found": lambda run: run.selection.digest,
    "the number of shards": lambda run: _shard(run).count,
    "whether there is a baseline": lambda run: run.baseline is not None,
    "the other side": lambda run: run.against,
    "their settings": lambda run: run.shard_of and run.shard_of.settings,
    "the baseline": lambda run: run.shard_of and run.shard_of.baseline,
    "the contents of the zoo": lambda run: run.shard_of and run.shard_of.contents,
}


def merge_folders(folders: Sequence[Path]) -> Run:
    named = [(str(folder), read_results(folder)) for given in folders for folder in _output_folders(given)]
    if not named:
        raise ConfigError("There is nothing to merge. Name the output folder of each shard.")
    _check(named)
    runs = sorted((run for _, run in named), key=lambda run: (sorted(run.environment.devices), _shard(run).index))
    models = sorted((model for run in runs for model in run.models), key=_key)
    if not models:
        raise ConfigError("No shard ran any model. Check the sources and the filters.")
    first, parts = runs[0], _parts(runs)
    is_one_run = len(parts) == 1
    moved = {model.earlier_id for model in models}
    # The shard of a moved model's old id couldn't see where it went.
    removed = [one for one in _union(runs, lambda run: run.removed) if one.id not in moved]
    weakened = _union(runs, lambda run: run.weakened)
    weakened = tuple(one for one in weakened if not (one.kind == "removed model" and one.subject in moved))
    tested = (op.op_type for run in runs for op in run.coverage.operators if op.domain == "ai.onnx")
    standard = {*tested, *(name for run in runs for name in run.coverage.untested)}
    if any(model.unchanged for model in models):
        standard = set()
    environment = replace(
        first.environment,
        cpu=" and ".join(_union(runs, lambda run: [run.environment.cpu])),
        devices={device: name for run in runs for device, name in run.environment.devices.items()},
    )
    return replace(
        first,
        conclusion=conclude(models),
        format=min(run.format for run in runs),
        command=parts[0].command if is_one_run else (),
        selection=_shared([part.selection for part in parts], Selection()),
        precision=_shared([part.precision for part in parts], None),
        parts=parts,
        baseline=" and ".join(_union(runs, lambda run: filter(None, [run.baseline]))) or None,
        against=" and ".join(_union(runs, lambda run: filter(None, [run.against]))) or None,
        shard=None,
        shard_of=None,
        environment=environment,
        revisions={label: revision for run in runs for label, revision in run.revisions.items()},
        seconds=max(run.seconds for run in runs),
        notes=_union(runs, lambda run: run.notes),
        warnings=_union(runs, lambda run: run.warnings),
        alerts=_union(runs, lambda run: run.alerts),
        weakened=tuple(sorted(weakened)),
        removed=tuple(sorted(removed)),
        models=tuple(models),
        coverage=operator_coverage(models, standard),
    )


def _parts(runs: list[Run]) -> tuple[Part, ...]:
    """The shards of one run make one part."""
    parts: dict[tuple[str, Precision | None], Part] = {}
    for run in runs:
        device = next(iter(run.environment.devices), "CPU")
        own = Part(_for_the_whole(run.command), run.selection, device, run.precision)
        for part in run.parts or [own]:
            parts.setdefault((part.device, part.precision), part)
    return tuple(parts.values())


def _shared(values: list[T], otherwise: T) -> T:
    return values[0] if all(value == values[0] for value in values) else otherwise


def _output_folders(folder: Path) -> list[Path]:
    """actions/download-artifact puts each artifact in a folder of its own."""
    if folder.is_dir() and not (folder / "results.json").exists():
        return sorted(path.parent for path in folder.glob("*/results.json")) or [folder]
    return [folder]


def _check(parts: list[tuple[str, Run]]) -> None:
    series: dict[tuple[str, ...], list[tuple[str, Run]]] = {}
    seen: dict[tuple[str, str, str], str] = {}
    revisions: dict[str, str] = {}
    for name, run in parts:
        if not run.complete:
            raise ConfigError(f"{name} is from a cancelled run. Run it again, then merge.")
        series.setdefault((*run.environment.devices, run.precision or "its own precision"), []).append((name, run))
        for label, revision in run.revisions.items():
            if revisions.setdefault(label, revision) != revision:
                raise ConfigError(f"{label} changed between the runs. Pin its revision, and run them again.")
    _check_agreement(parts, _MUST_AGREE)
    for key, shards in series.items():
        _check_agreement(shards, _SHARDS_MUST_AGREE)
        _check_shards(shards, " at ".join(key))
    for name, run in parts:
        for model in run.models:
            if (other := seen.setdefault(_key(model), name)) != name:
                raise ConfigError(f'"{model.id}" on {model.device} is in both {other} and {name}. Merge only one.')


def _check_agreement(parts: list[tuple[str, Run]], facts: dict[str, Callable[[Run], object]]) -> None:
    first_name, first = parts[0]
    for name, run in parts[1:]:
        for fact, read in facts.items():
            if read(run) != read(first):
                raise ConfigError(f"{first_name} and {name} differ in {fact}. Run both alike, on one commit.")


def _check_shards(shards: list[tuple[str, Run]], device: str) -> None:
    count = _shard(shards[0][1]).count
    names: dict[int, str] = {}
    for name, run in shards:
        if (index := _shard(run).index) in names:
            raise ConfigError(f"Shard {index}/{count} on {device} is given twice: {names[index]} and {name}. Drop one.")
        names[index] = name
    if missing := [f"{index}/{count}" for index in range(1, min(count, 10**6) + 1) if index not in names]:
        raise ConfigError(f"Shard {', '.join(missing[:20])} on {device} is missing. Run it, and add its output folder.")


def _shard(run: Run) -> Shard:
    return run.shard or Shard(1, 1)


def _key(model: Judged) -> tuple[str, str, str]:
    return model.id, model.device, model.precision or ""


def _union(runs: list[Run], read: Callable[[Run], Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(item for run in runs for item in read(run)))


def _for_the_whole(command: tuple[str, ...]) -> tuple[str, ...]:
    """A part's command, without the flags that made it a part."""
    words = zip(("", *command), command, strict=False)
    return tuple(word for before, word in words if {"--shard", "--out"}.isdisjoint((before, word.partition("=")[0])))
