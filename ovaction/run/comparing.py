"""Finds out what only both sides together can tell of a model: from a worker, and from the two sides' files."""

import filecmp
from collections import Counter
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from operator import attrgetter
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ovaction.cache.digests import Digester
from ovaction.config.plan import Plan
from ovaction.config.tables import rows_of
from ovaction.gate.change import BothSides, Circumstances
from ovaction.gate.entries import Entry
from ovaction.gate.weakening import Files
from ovaction.models import TABLE_SUFFIXES
from ovaction.protocol import CompareModels, Measurements
from ovaction.records.changes import ModelDifference
from ovaction.reports.progress import Progress
from ovaction.run.resources import RunResources
from ovaction.run.testing import Tested
from ovaction.side_files.summary import Meaning
from ovaction.text import one_line

if TYPE_CHECKING:
    from ovaction.pool.scheduler import Attempt
    from ovaction.pool.worker import Ending

# The comparison compiles and runs both models, and then parts of them.
_TIMEOUTS = 4


class Comparer:
    def __init__(self, old_resources: RunResources, resources: RunResources, progress: Progress) -> None:
        self._old_resources, self._resources, self._progress = old_resources, resources, progress
        self._reader = ThreadPoolExecutor(1)
        resources.callback(self._reader.shutdown, cancel_futures=True)
        self._meaning = cache(lambda name, path: self._reader.submit(_meaning_of_file, name, path))

    def read_ahead(self, old: Plan, new: Plan) -> None:
        """Starts on the side files that differ while the workers test the models, as a tokenizer can take seconds."""
        digest_of = self._resources.digester.of_file
        for name in old.model.side_files.keys() & new.model.side_files.keys():
            before, after = old.model.side_files[name], new.model.side_files[name]
            if digest_of(before) != digest_of(after):
                self._meaning(name, before)
                self._meaning(name, after)

    def at_first_sight(self, old: Tested, new: Tested) -> BothSides:
        """All that needs no worker."""
        sides = _circumstances(old.plan, self._old_resources), _circumstances(new.plan, self._resources)
        return BothSides(
            circumstances=None if sides[0] == sides[1] else sides,
            meanings=(self._differing_meanings(old, new), self._differing_meanings(new, old)),
            other_content=self._other_content(old, new),
        )

    def compare(self, old: Tested, new: Tested) -> "Generator[Attempt, Ending, Measurements]":
        if obstacle := _obstacle(old.entry, new.entry):
            return Measurements(ModelDifference(problem=obstacle))
        cache, old_cache = self._resources.cache, self._old_resources.cache
        sides = [(one.plan.model, one.content, one.checked) for one in (old, new) if one.content]
        is_repeatable = old.checked.repeatable and new.checked.repeatable and len(sides) == 2
        # What Python code does can't be told from its bytes.
        runs_code = old.plan.model.scorer or new.plan.model.scorer or self._resources.hooks_for(new.plan.model.id)
        if not (cache and old_cache and is_repeatable) or runs_code:
            return (yield from self._measure(old, new))
        key = cache.key_of_pair(sides, (old_cache.fingerprint, old.entry.gives_outputs))
        measured = None if self._resources.options.no_cache else cache.read(key, Measurements)
        if measured is None:
            measured = yield from self._measure(old, new)
            cache.keep_comparison(key, sides, measured)
        return measured

    def _measure(self, old: Tested, new: Tested) -> "Generator[Attempt, Ending, Measurements]":
        from ovaction.pool.scheduler import Attempt

        model_id = new.plan.model.id
        self._progress.comparing(model_id)
        old_path = self._old_resources.first_on_path
        old_openvino = None if old_path == self._resources.first_on_path else old_path
        job = CompareModels(old.plan, new.plan, self._resources.hooks_for(model_id), old_openvino)
        job = replace(job, on_reference=not old.entry.gives_outputs)
        timeout = _TIMEOUTS * new.plan.settings.timeout
        attempt = partial(Attempt, job, timeout, on_advance=partial(self._progress.advanced, model_id))
        ending = yield attempt()
        if not (isinstance(ending.answer, Measurements) and ending.answer.repeatable):
            # The neighbours may have taken the memory, or an earlier model may have damaged the process.
            ending = yield attempt("alone")
        if isinstance(ending.answer, Measurements):
            return ending.answer
        problem = one_line(f"The process that compared them gave out: {ending.how}.")
        return Measurements(ModelDifference(problem=problem))

    def _differing_meanings(self, tested: Tested, other: Tested) -> dict[str, Meaning]:
        """A summary shows that a large file differs, and only the file itself shows how."""
        own, others = tested.entry.side_files or {}, other.entry.side_files or {}
        paths = tested.plan.model.side_files
        differing = [name for name in paths if name in own and name in others and own[name] != others[name]]
        return {name: self._meaning(name, paths[name]).result() for name in differing}

    def _other_content(self, old: Tested, new: Tested) -> str:
        facts = []
        if old.plan.settings.preprocess != new.plan.settings.preprocess and new.plan.model.samples:
            facts.append(ascii(new.plan.settings.preprocess))
        if old.content and new.content and not (old.entry.digest or new.entry.digest):
            # Neither has all its weights, so only the graphs can tell them apart.
            graphs = [self._resources.digester.as_last_read(side.plan.model.path).hex() for side in (old, new)]
            facts += graphs if graphs[0] != graphs[1] else []
        parts = [self._resources.digester.of_other_parts(side.plan.model, side.checked.named) for side in (old, new)]
        facts += [ascii(parts)] if parts[0] != parts[1] else []
        return " ".join(facts)


def needs_comparing(old: Tested, new: Tested, measured: BothSides) -> bool:
    if new.plan.settings.compared_later and new.entry.gives_outputs:
        return True
    if old.entry.digest != new.entry.digest or measured.other_content:
        return True
    if not (old.entry.gives_outputs and new.entry.gives_outputs):
        return False
    if measured.only_the_release_differs and new.entry.has_truth and _have_equal_errors(old, new):
        return False  # it would cost two more compilations for each model of the zoo
    return bool(measured.circumstances or old.plan.model.samples)


def as_part_of(lead: tuple[Tested, Tested], part: tuple[Tested, Tested], measured: BothSides) -> BothSides | None:
    """What is left to judge of a part that the comparison of its decoder runs. None where that doesn't cover it."""
    runs_as = attrgetter("plan.settings.device", "plan.settings.precision", "plan.settings.properties")
    old, new = (tested.plan.model for tested in part)
    is_run = old.path in lead[0].plan.model.decoding_parts.values() and new.role != "decoder_merged"
    is_same = part[0].entry.digest is not None and part[0].entry.digest == part[1].entry.digest
    if not (is_run or (is_same and not measured.circumstances)) or list(map(runs_as, lead)) != list(map(runs_as, part)):
        return None
    if new.samples not in ((), lead[1].plan.model.samples):
        return None  # it has samples of its own to be judged on
    ours, theirs = ([tested.entry.side_files or {} for tested in sides] for sides in (part, lead))
    names = {*ours[0], *ours[1]}
    shared = [name for name in names if [side.get(name) for side in ours] == [side.get(name) for side in theirs]]
    return replace(measured, other_content="", lead=lead[1].plan.model.id, side_files_of_lead=frozenset(shared))


def _have_equal_errors(old: Tested, new: Tested) -> bool:
    """Their outputs are then equal, as near as can be told."""
    errors = attrgetter("data_set", "output", "fault", "largest_error")
    was, now = (list(map(errors, side.result.checks)) for side in (old, new))
    return bool(was) and was == now


def _obstacle(old: Entry, new: Entry) -> str | None:
    for age, entry in (("old", old), ("new", new)):
        if entry.failed and entry.stage == "validate":
            return f"The {age} model can't be read ({entry.reason})."
    if new.status in ("crashed", "timed_out") and old.gives_outputs and not new.gives_outputs:
        return f"The new model {new.status.replace('_', ' ')} before it gave any output."
    return None


def _circumstances(plan: Plan, resources: RunResources) -> Circumstances:
    settings = plan.settings
    properties = sorted(settings.properties.items())
    return Circumstances(resources.probed.openvino_build, settings.device, settings.precision, properties)


def _meaning_of_file(name: str, path: str) -> Meaning:
    from ovaction.side_files.meaning import meaning_of_file  # YAML is slow to import

    return meaning_of_file(name, path)


def files_of_both(old: Plan, new: Plan, digester: Digester) -> tuple[Files, Files]:
    """The samples and the scorer that each side holds the model to. Its checks tell of all other data."""
    if old.model.refusal or new.model.refusal:
        return {}, {}
    before, after = _samples(old), _samples(new)
    same = {name for name, path in before.items() if after.get(name) == path or _has_all_rows(path, after.get(name))}
    was, now = ({name: digester.as_last_read(side[name]) for name in side.keys() - same} for side in (before, after))
    # A sample's folder may be its label, but its own name means nothing.
    kept = {(_folder_of(name), digest) for name, digest in now.items()}
    was = {name: digest for name, digest in sorted(was.items()) if (_folder_of(name), digest) not in kept}
    scorers = [
        {"its file": digester.as_last_read(plan.model.scorer)} if plan.model.scorer else {} for plan in (old, new)
    ]
    is_other_model = digester.as_last_read(old.model.path) != digester.as_last_read(new.model.path)
    first_labels = {"its first": True} if is_other_model and _is_judged(new) and not _is_judged(old) else {}
    theirs: Files = {"samples": was, "labels": {}, "scorer": scorers[0]}
    return theirs, {"samples": now, "labels": first_labels, "scorer": scorers[1]}


def _is_judged(plan: Plan) -> bool:
    return bool(plan.model.samples and (plan.settings.labels or plan.model.scorer))


def _samples(plan: Plan) -> dict[str, str]:
    model = plan.model
    are_sets = not (plan.settings.labels or model.scorer)  # then each .npz has checks of its own
    paths = (
        path
        for path in (*model.samples, *model.listed_samples, *model.label_files)
        if not (are_sets and path.endswith(".npz"))
    )
    return {model.name_of_sample(path): path for path in paths}


def _folder_of(name: str) -> str:
    return name.rpartition("/")[0].rpartition("/")[2]


def _has_all_rows(old_path: str, new_path: str | None) -> bool:
    """Whether a table or a text has only grown, or been reordered or saved anew."""
    if new_path is None or not old_path.lower().endswith((*TABLE_SUFFIXES, ".txt")):
        return False
    try:
        if filecmp.cmp(old_path, new_path, shallow=False):
            return True
        old_rows, new_rows = (_rows_of(path) for path in (old_path, new_path))
    except (OSError, ValueError):
        return False
    return old_rows <= new_rows


def _rows_of(path: str) -> Counter[int]:
    """Their hashes, since a table may be large."""
    return Counter(hash(ascii(row)) for _, row in rows_of(path))
