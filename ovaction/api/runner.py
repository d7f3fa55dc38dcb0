"""The zoo runner as a library."""

import contextlib
import os
import re
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from ovaction.api.keywords import (
    StrPath,
    backend_name,
    check_backend,
    check_kinds,
    options_from,
    outside_of,
    texts,
)
from ovaction.api.results import ModelFailedError, Results
from ovaction.config.diff import config_for_diff, for_diff
from ovaction.config.options import Options
from ovaction.config.values import check_regex
from ovaction.errors import Cancelled, ConfigError
from ovaction.records.runs import Judged, Run
from ovaction.reports.console import print_summary, show_progress
from ovaction.reports.folder import write_reports
from ovaction.reports.headlines import blamed
from ovaction.reports.progress import Progress
from ovaction.run.pipeline import gate_from, run_zoo
from ovaction.run.publishing import remove_reports, require_writable

if TYPE_CHECKING:
    import unittest

Pattern = str | re.Pattern[str]
Postprocess = Callable[[list[Any]], Sequence[Any]]


class Runner:
    """Tests a zoo as `ovaction run` does. Models run in worker processes, so a crash costs one result.

    `path` is one source or several: a folder, model, archive, URL, `hf://` or `zoo://`. `kind` picks top-level folders.
    `backend` is an `onnx.backend` to test in OpenVINO's place. `settings` are the config's keys, with `_` for `-`, and
    `xfail`, `no_xfail`, `no_baseline`, `no_cache` and `shard`; they outrank `config` as flags do.

    Raises FileNotFoundError for a path that isn't there, and NoVerdictError for any argument that can't be used.
    """

    def __init__(
        self,
        path: StrPath | Iterable[StrPath] | None = None,
        *,
        kind: str | Iterable[str] | None = None,
        config: StrPath | None = None,
        backend: object = None,
        **settings: Any,
    ) -> None:
        self._sources, self._config, self._backend = texts(path), config, backend
        self._kinds = [name.strip("/") for name in texts(kind)]
        # An empty glob must not fall back on the default source, or on the whole zoo.
        for name, given, found in (("path", path, self._sources), ("kind", kind, self._kinds)):
            if given is not None and not found:
                raise ConfigError(f"{name} is empty. Name at least one, or leave it out.")
        self._settings = settings | {key: texts(settings.get(key)) for key in ("include", "exclude", "xfail")}
        self._settings["exclude"] += [outside_of(self._kinds)] if self._kinds else []
        self._postprocess: list[tuple[str, Postprocess]] = []
        options = options_from(self._sources, config, self._settings)
        if backend is not None:
            check_backend(backend, options)

    def include(self, pattern: Pattern) -> Self:
        """Tests only the models whose id holds this regular expression, or one of an earlier call."""
        self._settings["include"].append(_checked(pattern))
        return self

    def exclude(self, pattern: Pattern) -> Self:
        """Leaves out the models whose id holds this regular expression."""
        self._settings["exclude"].append(_checked(pattern))
        return self

    def xfail(self, pattern: Pattern) -> Self:
        """Expects the models whose id holds this regular expression to fail. They still run."""
        self._settings["xfail"].append(_checked(pattern))
        return self

    def postprocess(self, pattern: Pattern, function: Postprocess) -> Self:
        """Passes these models' outputs through `function`, from a list to a list of as many, before the comparison."""
        if not callable(function):
            raise ConfigError("postprocess takes a pattern, then a function from a list of outputs to a list.")
        self._postprocess.append((_checked(pattern), function))
        return self

    def run(self, *, out: StrPath | None = None, progress: bool = False, fail_fast: bool = False) -> Results:
        """Tests every model. `out` is a folder for the reports, and `progress` prints what the command line would.

        With `fail_fast`, the first failure ends the run and raises ModelFailedError; the reports are then partial.
        """
        run = self._run(self._options(self._config, out), show_progress() if progress else None, fail_fast)
        if progress:
            print_summary(run, None if out is None else Path(out))
        return Results(run)

    def diff(self, old: StrPath, *, out: StrPath | None = None) -> Results:
        """Compares the models with their earlier versions in `old`, as `ovaction diff` does. See `differences`."""
        side = os.fspath(old)
        config = config_for_diff(None if self._config is None else Path(self._config), side)
        return Results(self._run(for_diff(self._options(config, out), side)))

    def tests(self) -> "type[unittest.TestCase]":
        """A TestCase with an import test and an execution test for each model. It finds the models, but runs none."""
        from ovaction.api.unittest_cases import case_class

        return case_class(self._options(self._config), module=sys._getframe(1).f_globals.get("__name__", __name__))

    def _run(
        self,
        options: Options,
        progress: contextlib.AbstractContextManager[Progress] | None = None,
        fail_fast: bool = False,
    ) -> Run:
        gate = gate_from(options)
        with progress or contextlib.nullcontext(Progress()) as shown:
            stopper = _StopAtFailure(shown)
            outcome = run_zoo(options, gate, stopper if fail_fast else shown)
        run, ids = outcome.run, [model.id for model in outcome.found] + outcome.unfetched
        if self._backend is not None:
            note = f"The models ran on the backend {backend_name(self._backend)}, which chooses its own precision."
            run = replace(run, notes=(note, *run.notes))
        unused = [pattern for pattern, _ in self._postprocess if not any(re.search(pattern, one) for one in ids)]
        run = replace(run, warnings=(*run.warnings, *(f"postprocess {p!r} matches no model." for p in unused)))
        if options.out:
            write_reports(run, options.out)
        if stopper.failure:
            raise ModelFailedError(next(model for model in Results(run).models if model.id == stopper.failure.id))
        return run

    def _options(self, config: StrPath | None, out: StrPath | None = None) -> Options:
        folder = None if out is None else Path(out)
        if folder:
            remove_reports(folder)
            require_writable(folder)
        options = replace(options_from(self._sources, config, self._settings), out=folder)
        if self._kinds:
            check_kinds(self._kinds, options)
        if self._backend is None and not self._postprocess:
            return options
        from ovaction.api.shipping import packed

        return replace(
            options,
            backend=None if self._backend is None else packed(self._backend, "The backend"),
            backend_name=None if self._backend is None else backend_name(self._backend),
            postprocess=tuple((pattern, packed(f, "A postprocess function")) for pattern, f in self._postprocess),
        )


def _checked(pattern: Pattern) -> str:
    if not isinstance(pattern, str | re.Pattern):
        raise ConfigError(f"A pattern is one regular expression, not {type(pattern).__name__}. Chain a call for each.")
    (text,) = texts(pattern)
    try:
        check_regex(text)
    except ValueError as error:
        raise ConfigError(f"{error}.") from None
    return text


class _StopAtFailure(Progress):
    def __init__(self, shown: Progress) -> None:
        self._shown = shown
        self.failure: Judged | None = None

    def downloading(self, label: str, done: int, total: int | None) -> None:
        self._shown.downloading(label, done, total)

    def started(self, models: int) -> None:
        self._shown.started(models)

    def running(self, model_id: str) -> None:
        self._shown.running(model_id)

    def advanced(self, model_id: str, done: int, total: int) -> None:
        self._shown.advanced(model_id, done, total)

    def finished(self, model: Judged) -> None:
        self._shown.finished(model)
        if blamed(model):
            self.failure = model
            # As after Ctrl-C: the workers end, and the results so far are kept.
            raise Cancelled(signal.SIGINT)
