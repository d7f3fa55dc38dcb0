"""Finds, for each model that got worse between two releases of OpenVINO, the first release on which it is."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from msgspec.structs import replace
from packaging.version import Version

from ovaction.cache.builds import find_installed
from ovaction.config.options import Options
from ovaction.config.plan import Plan, as_compared
from ovaction.errors import ConfigError, RuntimeUnavailableError
from ovaction.gate.compare import compare
from ovaction.gate.verdict import Limits, verdict
from ovaction.pool.scheduler import Task
from ovaction.records.changes import ModelDifference, Timing
from ovaction.reports.progress import Progress
from ovaction.run.comparing import Comparer
from ovaction.run.releases import list_releases, version_of
from ovaction.run.resources import RunResources
from ovaction.run.testing import Tested, Tester
from ovaction.run.timing import Ran, time_pairs
from ovaction.text import counted

# "unknown": the release doesn't work here, or the model's time couldn't be told.
State = Literal["good", "bad", "unknown"]


@dataclass
class ReleaseStates:
    """One model's state on each release that was tried, by position. The first is good, and the last is bad."""

    states: dict[int, State]

    @property
    def first_bad(self) -> int:
        return min(position for position, state in self.states.items() if state == "bad")

    @property
    def last_good(self) -> int:
        return max(position for position in range(self.first_bad) if self.states.get(position) == "good")

    @property
    def between(self) -> range:
        return range(self.last_good + 1, self.first_bad)

    @property
    def untried(self) -> list[int]:
        return [position for position in self.between if position not in self.states]

    @property
    def later_turns(self) -> list[tuple[int, State]]:
        """Each release after the first bad one on which the model was seen to be good again, or bad again."""
        known = sorted(pair for pair in self.states.items() if pair[0] >= self.first_bad and pair[1] != "unknown")
        return [later for earlier, later in pairwise(known) if later[1] != earlier[1]]


def next_release(histories: Iterable[ReleaseStates]) -> int | None:
    """The release that halves what is left for the most models. None once nothing is left."""
    middles = Counter(history.untried[len(history.untried) // 2] for history in histories if history.untried)
    return max(sorted(middles), key=middles.__getitem__, default=None)


@dataclass(frozen=True)
class Release:
    version: Version
    options: Options  # those of a run on it

    def __str__(self) -> str:
        return str(self.version)


@dataclass(frozen=True)
class Observation:
    """One model on one release, held against the good release."""

    state: State
    tested: Tested
    note: str = ""
    timing: Timing | None = None
    difference: ModelDifference | None = None  # where the good release's outputs are the only truth


@dataclass
class BisectedModel:
    plan: Plan
    history: ReleaseStates
    observations: dict[int, Observation] = field(default_factory=dict)  # by the release's position


def releases_between(options: Options, good: str, bad: str | None) -> list[Release]:
    """From the good one to the bad one, which by default is the one that `run` would use."""
    listed = {version: version for version in list_releases()}  # for the index's own spelling of 2025.4
    installed = find_installed("openvino", sys.path)
    installed_version = Version(installed.version) if installed and installed.fingerprint else None

    def release(wanted: str) -> Release:
        version = version_of(wanted)
        version = listed.get(version, version)
        is_wheel = wanted.endswith(".whl")
        name = wanted if is_wheel else str(version)
        if version == installed_version and not is_wheel:
            return Release(version, _with_openvino(options, None))
        return Release(version, _with_openvino(options, name))

    first = release(good)
    if bad:
        last = release(bad)
    elif options.config.openvino:
        last = Release(version_of(options.config.openvino), options)
    elif installed_version:
        last = Release(installed_version, options)
    else:
        raise ConfigError("The installed OpenVINO is of no known release. Name the bad release with --bad.")
    if last.version <= first.version:
        raise ConfigError(f"The bad release, {last}, is not later than the good one, {first}. Name it with --bad.")
    between = [release(str(version)) for version in listed if first.version < version < last.version]
    return [first, *between, last]


def _with_openvino(options: Options, wanted: str | None) -> Options:
    return replace(options, config=replace(options.config, openvino=wanted), flags=options.flags | {"openvino": wanted})


class Bisection:
    """`resources` are those of the good release, which stays open to be timed against."""

    def __init__(self, releases: Sequence[Release], resources: RunResources, progress: Progress) -> None:
        self._releases, self._resources, self._progress = releases, resources, progress
        self._on_good: dict[str, Tested] = {}
        self.regressions: list[BisectedModel] = []
        self.doubts: dict[str, str] = {}  # by id: why it can't be told whether a model got worse at all
        self.notes: list[str] = []

    def search(self, plans: Sequence[Plan]) -> None:
        plans, last = list(map(as_compared, plans)), len(self._releases) - 1
        self._progress.announce(f"Testing {counted(len(plans), 'model')} on OpenVINO {self._releases[0]}")
        self._on_good = self._test(self._resources, plans, confirm_all=True)
        for model_id, observation in sorted(self._observe(last, plans).items()):
            if observation.state == "bad":
                history = ReleaseStates({0: "good", last: "bad"})
                self.regressions.append(BisectedModel(observation.tested.plan, history, {last: observation}))
            elif observation.state == "unknown":
                self.doubts[model_id] = observation.note
        while True:
            position = next_release(regression.history for regression in self.regressions)
            if position is None:
                return
            self._try_on_all(position)

    def _try_on_all(self, position: int) -> None:
        """Also on models that don't need this release: it costs no install, and may show one to be good again."""
        try:
            observations = self._observe(position, [regression.plan for regression in self.regressions])
        except RuntimeUnavailableError as error:
            observations = {}
            self.notes.append(f"OpenVINO {self._releases[position]} was skipped. {error}")
            self._progress.announce(self.notes[-1])
        for regression in self.regressions:
            observation = observations.get(regression.plan.model.id)
            regression.history.states[position] = observation.state if observation else "unknown"
            if observation:
                regression.observations[position] = observation

    def _observe(self, position: int, plans: Sequence[Plan]) -> dict[str, Observation]:
        release = self._releases[position]
        self._progress.announce(f"Testing {counted(len(plans), 'model')} on OpenVINO {release}")
        with RunResources(release.options) as resources:
            observations = {
                model_id: self._compared(tested) for model_id, tested in self._test(resources, plans).items()
            }
            comparer = Comparer(self._resources, resources, self._progress)
            unchecked = [one.tested for one in observations.values() if one.state == "good" and self._lacks_truth(one)]
            resources.pool.run(self._hold_to_the_good(comparer, tested, observations) for tested in unchecked)
            to_time = [model_id for model_id, observation in observations.items() if observation.state == "good"]
            # A busy moment passes, so a time that couldn't be told gets a second try.
            for _ in range(2):
                pairs = [(_ran(self._on_good[model_id]), _ran(observations[model_id].tested)) for model_id in to_time]
                for model_id, timing in time_pairs(pairs, self._resources, resources, self._progress):
                    observations[model_id] = _timed(observations[model_id].tested, timing)
                to_time = [model_id for model_id in to_time if observations[model_id].state == "unknown"]
        worse = sum(observation.state == "bad" for observation in observations.values())
        self._progress.announce(f"OpenVINO {release}: {counted(worse, 'model')} worse than on {self._releases[0]}")
        return observations

    def _lacks_truth(self, observation: Observation) -> bool:
        """It runs on both releases and no value of it is checked, as with an IR, which no reference can run."""
        entry = observation.tested.entry
        on_good = self._on_good[entry.id].entry
        return entry.status == "passed" and entry.gives_outputs and on_good.gives_outputs and not entry.has_truth

    def _hold_to_the_good(self, comparer: Comparer, tested: Tested, observations: dict[str, Observation]) -> Task:
        model_id = tested.plan.model.id
        compared = yield from comparer.compare(self._on_good[model_id], tested)
        objections = {each.kind for each in verdict(compared, Limits(tested.plan.settings.max_drift)).objections}
        if objections - {"failed", "uncompared", "unsure"}:
            observations[model_id] = Observation("bad", tested, difference=compared.difference)
        elif objections:
            why = compared.difference.problem or "Its outputs or its samples can't tell."
            observations[model_id] = Observation("unknown", tested, why, difference=compared.difference)

    def _test(self, resources: RunResources, plans: Sequence[Plan], confirm_all: bool = False) -> dict[str, Tested]:
        found: list[Tested] = []

        def needs_confirming(tested: Tested) -> bool:
            return tested.result.failed if confirm_all else self._compared(tested).state == "bad"

        resources.prepare(plans)
        Tester(resources, found.append, needs_confirming, self._progress.running).test(plans)
        resources.finish()
        return {tested.plan.model.id: tested for tested in found}

    def _compared(self, tested: Tested) -> Observation:
        if tested.plan.skip:
            return Observation("good", tested)
        comparison = compare(self._on_good[tested.plan.model.id].entry, tested.entry, f"On {self._releases[0]}")
        return Observation("bad" if comparison.direction == "worse" else "good", tested, comparison.note)


def _ran(tested: Tested) -> Ran:
    return tested.plan, tested.result


def _timed(tested: Tested, timing: Timing) -> Observation:
    if timing.slower or timing.larger:
        return Observation("bad", tested, timing=timing)
    state: State = "unknown" if timing.state in ("noisy", "unfinished") else "good"
    return Observation(state, tested, timing.note, timing)
