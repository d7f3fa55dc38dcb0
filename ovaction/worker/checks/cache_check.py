"""A decoder must agree with itself: each step through its cache is held to a full pass over the same tokens."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from ovaction.records.checks import Bound, OutputCheck
from ovaction.records.decoding import CacheMismatch
from ovaction.text import round_up
from ovaction.worker.drivers.decoder import EXACT, Driver, TokenRun
from ovaction.worker.drivers.logits import Logits, apart, from_top, relative_error
from ovaction.worker.faults import Fault, detached

ALONE = "decoded through the cache"
PADDED = "decoded through the cache, left-padded in a batch"
_PROMPT = 8
_STEPS = 5
_PADDING = 3
_MARGIN = 2
_JITTER = 2**-9


@dataclass(frozen=True)
class State:
    """What a decoder gives after some tokens."""

    logits: Logits  # of the last one
    cache: list[Any]


Route = Callable[[int], State]  # by step, where the prompt is step 0


class Errors:
    """How far one route lies from another at each step, in the logits and in each tensor of the cache."""

    def __init__(self, got: Route, expected: Route) -> None:
        self.logits: dict[int, float] = {}
        self.cache: dict[int, list[float]] = {}
        self.faults: dict[int, Fault] = {}
        for step in range(_STEPS + 1):
            try:
                self._add(step, expected(step), got(step))
            except Fault as fault:
                self.faults[step] = detached(fault)

    def _add(self, step: int, expected: State, got: State) -> None:
        self.logits[step] = apart(got.logits, expected.logits)
        self.cache[step] = list(map(relative_error, got.cache, expected.cache))


class CacheCheck:
    """Raises a Fault where there is no full pass to hold the steps to."""

    def __init__(self, driver: Driver, seed: int = 0) -> None:
        self._driver, self._decoder = driver, driver.decoder
        # Tokens that come again make a model lean on its context.
        self._tokens = (*driver.decoder.start_tokens, *driver.seeded(_PROMPT - 2, seed) * 3)[: _PROMPT + _STEPS]
        self._full_passes = {step: self._full_pass(step) for step in range(_STEPS + 1)}
        self.checks: list[OutputCheck] = []
        self.mismatch: CacheMismatch | None = None
        self.fault: Fault | None = None  # with which the step of the mismatch ended

    def run(self) -> None:
        self._hold(ALONE, self._stepping())
        if self._decoder.masks_left_padding and self._decoder.takes_positions:
            self._hold(PADDED, self._stepping(padding=_PADDING))

    def confirmed(self) -> "CacheCheck":
        """This check, or one on other tokens that passes, where only an encoder-decoder's rounded logits failed it.

        One token of T5 can coarsen the dynamic quantization of a whole full pass. Damage shows on any tokens.
        """
        is_in_logits = self.mismatch and self.mismatch.layer is None and not self.fault
        if not (is_in_logits and self._decoder.encoder and self._driver.rounding > EXACT):
            return self
        again = CacheCheck(self._driver, seed=20)
        again.run()
        return self if again.mismatch else again

    def _hold(self, name: str, route: Route) -> None:
        errors = Errors(route, self._full_passes.__getitem__)
        worst = max(errors.logits.values(), default=0.0)
        # Where the precision explains the errors, or where nothing rounds, there is no noise to measure.
        rounding = self._driver.rounding
        limit = self._limits[0] if worst > rounding > EXACT else rounding
        beyond = [step for step, error in errors.logits.items() if error > limit]
        strayed = self._strayed_layers(errors) if worst > EXACT or errors.faults else {}
        # Quantization can make more noise in the logits than damage does. The cache itself then shows it.
        failing = [*errors.faults, *beyond] or list(strayed)
        bound = Bound(0.0, 0.0, "measured: the noise of the model's own full passes", measured=True)
        check = OutputCheck(name, "logits", "float32", (self._driver.vocabulary,), not failing, origin="generated")
        check = replace(check, bound=replace(bound, relative_rms=round_up(limit)))
        if not failing:
            self.checks.append(check)
            return
        step = min(failing)
        error = errors.logits.get(step, math.inf)
        found = CacheMismatch(
            step,
            layer=next((layer for at, layer in strayed.items() if at <= step), None),
            padded=name == PADDED,
            error=error if step in beyond and math.isfinite(error) else None,
            allowed=round_up(limit),
        )
        self.checks.append(replace(check, fault="norm", problem=f"differs from the full pass at step {step}"))
        if not self.mismatch:
            self.mismatch, self.fault = found, errors.faults.get(step)

    def _strayed_layers(self, errors: Errors) -> dict[int, int | None]:
        """For each step at which the cache is not that of the full pass, the first layer in which it isn't."""
        rounding, strayed = self._driver.rounding, {}
        for step, found in errors.cache.items():
            if max(found, default=0.0) <= rounding:
                continue
            limits = self._limits[1:] if rounding > EXACT else [rounding] * len(found)
            tensors = zip(self._decoder.cache, found, limits, strict=True)
            ports = [port for port, error, limit in tensors if error > limit]
            if ports:
                strayed[step] = min((port.layer for port in ports if port.layer is not None), default=None)
        return strayed

    @functools.cached_property
    def _limits(self) -> list[float]:
        """For the logits, and then each tensor of the cache, from changes that only a model that rounds can feel."""
        measures = [Errors(self._in_company, self._full_passes.__getitem__)]
        if self._decoder.cache:
            measures.append(Errors(self._stepping(jitter=_JITTER), self._stepping()))
        rows = [[errors.logits[step], *errors.cache[step]] for errors in measures for step in errors.logits]
        noise = np.nan_to_num(np.array([[0.0] * (1 + len(self._decoder.cache)), *rows]), posinf=0).max(axis=0)
        # The noise of a few values is itself less certain than that of many.
        doubt = 2 if self._driver.vocabulary < 1000 else 1
        return [max(self._driver.rounding, doubt * _MARGIN * float(each)) for each in noise]

    def _full_pass(self, step: int) -> State:
        run = self._driver.start()
        return State(from_top(run.feed([self._tokens[: _PROMPT + step]])[-1]), run.cache)

    def _in_company(self, step: int) -> State:
        """The full pass beside other rows, or else before other tokens. Dynamic quantization then has other scales."""
        tokens = self._tokens[: _PROMPT + step]
        others = [self._driver.seeded(len(tokens), seed + 3 * step) for seed in (1, 2, 3)]
        rows = [tokens, *others] if self._decoder.takes_batches else [tokens + others[0]]
        run = self._driver.start([0] * len(rows))
        logits = run.feed(rows)[: len(tokens)][-1]
        shapes = [tensor.shape for tensor in self._full_passes[step].cache]
        ours = [tensor[tuple(map(slice, shape))] for tensor, shape in zip(run.cache, shapes, strict=True)]
        return State(logits, ours)

    def _stepping(self, padding: int = 0, jitter: float = 0.0) -> Route:
        """Must be asked for each step in turn."""
        ours = (0,) * padding + self._tokens
        rows = [ours, self._driver.seeded(len(ours), seed=1)] if padding else [ours]
        run = self._driver.start((padding, 0)[: len(rows)])

        def state_at(step: int) -> State:
            end = padding + _PROMPT + step
            if jitter and step:
                _shake(run, jitter)
            logits = run.feed([row[end - 1 if step else 0 : end] for row in rows])[-1]
            return State(logits, [] if padding else run.cache)

        return state_at


def _shake(run: TokenRun, jitter: float) -> None:
    """By less than a step of 8 bits, which is enough to flip some roundings."""
    random = np.random.default_rng(0)
    run.cache = [(part * random.uniform(1 - jitter, 1 + jitter, part.shape)).astype(part.dtype) for part in run.cache]
