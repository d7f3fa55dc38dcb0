"""Finds the URLs that a commit's GitHub workflows gave as sources, where ours are given by a flag or an input.

A commit's config can simply be read. An input has to be traced through the workflows of both sides.
"""

import difflib
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import yaml
from msgspec.structs import replace

from ovaction.config.options import Options
from ovaction.sources.address import redact
from ovaction.sources.git.mirror import Mirror
from ovaction.sources.git.revision import SideError
from ovaction.text import first_few, one_line

FOLDER = ".github/workflows"
MAX_MATRIX_JOBS = 256  # as on GitHub
_EXPRESSION = re.compile(r"\$\{\{\s*(.*?)\s*\}\}")

Variables = Mapping[str, str]  # by their name in an expression, such as "env.model"; GitHub ignores its case


class Given(NamedTuple):
    """An input of a step. What only GitHub knows, such as a secret, is still an expression."""

    name: str
    urls: tuple[str, ...]
    unknown: frozenset[str]  # the other lines with an expression, which may stand for URLs too


def with_earlier_urls(options: Options, urls: Sequence[str], mirror: Mirror) -> Options:
    """The flags for the mirror's commit. `urls` are the remote ones among the sources that ours give."""
    local = [spec for spec in options.sources if spec not in urls]
    sources = [*local, *earlier_urls(urls, mirror)]
    flags = {name: value for name, value in options.flags.items() if name != "sources"}
    return replace(options, flags=flags | {"sources": sources} if sources else flags)


def earlier_urls(urls: Sequence[str], mirror: Mirror) -> list[str]:
    """Those that the step which has these had in the mirror's commit. Empty for a new step."""
    ours, theirs = Counter(_Workflows(mirror, earlier=False)), Counter(_Workflows(mirror, earlier=True))
    fitting = [given for given in ours if _filled_in(given, urls) is not None]
    names, label = first_few([redact(url) for url in urls], 3), mirror.revision.label
    if not fitting:
        raise SideError(
            f"Can't tell which version {label} had of {names}: no workflow in this checkout has that written out. "
            "List it under sources in the config instead, or write it out in the step's input."
        )
    # Another action's input counts where it may hand the URL on to ours.
    step = max(fitting, key=lambda given: given.name == "models")
    replaced = [old for old in theirs - ours if _successor(old, ours - theirs) == step]
    if not replaced:
        return list(urls) if step in theirs else []
    values = _filled_in(step, urls) or {}
    kept = {_EXPRESSION.sub("", template): url for template, url in zip(step.urls, urls, strict=True)}
    earlier = [kept.get(_EXPRESSION.sub("", url)) or _expanded(url, values) for old in replaced for url in old.urls]
    if not set(urls) <= set(earlier):
        earlier += sorted(line for old in replaced for line in old.unknown - step.unknown)
    for url in filter(_EXPRESSION.search, earlier):
        raise SideError(
            f"Can't tell which version {label} had of {names}: its workflow says {one_line(redact(url), 200)}. "
            'For this one change, set "against" to the earlier URL.'
        )
    return earlier


def _successor(old: Given, new: Counter[Given]) -> Given | None:
    """Steps have no lasting names, so the most similar one counts."""

    def similarity(given: Given) -> float:
        return difflib.SequenceMatcher(None, "\n".join(old.urls), "\n".join(given.urls)).ratio()

    return max((given for given in new if given.name == old.name), key=similarity, default=None)


def _filled_in(given: Given, urls: Sequence[str]) -> Variables | None:
    """The values of its expressions, if it stands for these URLs. Only a login or a signature may be one."""
    if list(map(redact, given.urls)) != list(map(redact, urls)):
        return None
    values: dict[str, str] = {}
    for template, url in zip(given.urls, urls, strict=True):
        parts = _EXPRESSION.split(template)
        match = re.fullmatch("(.*)".join(map(re.escape, parts[::2])), url)
        if not match:
            return None
        values |= dict(zip(map(str.lower, parts[1::2]), match.groups(), strict=True))
    return values


class _Workflows:
    """The inputs that hold a URL or may, once for each job of a matrix and for each call of a workflow or action."""

    def __init__(self, mirror: Mirror, earlier: bool) -> None:
        self._mirror, self._earlier = mirror, earlier

    def __iter__(self) -> Iterator[Given]:
        folder = os.path.join(self._mirror.revision.checkout, FOLDER)
        if self._earlier:
            folder = self._mirror.reach(self._mirror.path_for(folder) or folder)
        for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
            if name.endswith((".yml", ".yaml")):
                yield from self._in_file(f"{FOLDER}/{name}", {}, ())

    def _in_file(self, path: str, given: Variables, callers: tuple[str, ...]) -> Iterator[Given]:
        """A workflow, or a composite action."""
        if path in callers:
            return
        document, callers = self._read(path), (*callers, path)
        declared = _table(document, "inputs") | _table(document, "on", "workflow_call", "inputs")
        defaults = {name: _table(spec).get("default", "") for name, spec in declared.items()}
        variables = _with(given, "inputs", defaults) | dict(given)
        variables = _with(variables, "env", _table(document, "env"))
        for job in (_table(document, "runs"), *map(_table, _table(document, "jobs").values())):
            for combination in _combinations(_table(job, "strategy", "matrix")):
                in_job = _with(_with(variables, "matrix", combination), "env", _table(job, "env"))
                yield from self._in_call(job, in_job, callers)
                for step in map(_table, _list(job.get("steps"))):
                    yield from self._in_call(step, _with(in_job, "env", _table(step, "env")), callers)

    def _in_call(self, call: dict[str, Any], variables: Variables, callers: tuple[str, ...]) -> Iterator[Given]:
        inputs = _with(variables, "with", _table(call, "with"))
        inputs = {name.removeprefix("with."): text for name, text in inputs.items() if name.startswith("with.")}
        uses = str(call.get("uses", ""))
        paths = [uses] if uses.endswith((".yml", ".yaml")) else [f"{uses}/action.yml", f"{uses}/action.yaml"]
        called = [path for path in paths if uses.startswith("./") and _has_steps(self._read(path))]
        if called:
            environment = {name: text for name, text in variables.items() if name.startswith("env.")}
            yield from self._in_file(called[0], _with(environment, "inputs", inputs), callers)
            return
        for name, text in inputs.items():
            lines = dict.fromkeys(line.strip() for line in text.split("\n"))
            urls = tuple(line for line in lines if "://" in line)
            unknown = frozenset(line for line in lines if line not in urls and _EXPRESSION.search(line))
            if urls or unknown:
                yield Given(name, urls, unknown)

    def _read(self, path: str) -> dict[str, Any]:
        """Empty for one that GitHub couldn't run either."""
        file = os.path.join(self._mirror.revision.checkout, path)
        try:
            with open(self._mirror.file_for(file) if self._earlier else file, "rb") as stream:
                return _table(yaml.load(stream, yaml.BaseLoader))  # which makes only text, lists and tables
        except (OSError, yaml.YAMLError, RecursionError):
            return {}


def _has_steps(document: dict[str, Any]) -> bool:
    return "jobs" in document or "steps" in _table(document, "runs")


def _combinations(matrix: dict[str, Any]) -> list[dict[str, Any]]:
    axes = {name: values for name, values in matrix.items() if name not in ("include", "exclude") and _list(values)}
    product = itertools.islice(itertools.product(*axes.values()), MAX_MATRIX_JOBS) if axes else ()
    jobs = [dict(zip(axes, values, strict=True)) for values in product]
    for excluded in map(_table, _list(matrix.get("exclude"))):
        jobs = [job for job in jobs if any(job.get(name) != value for name, value in excluded.items())]
    added = []
    for included in map(_table, _list(matrix.get("include"))):
        fitting = [job for job in jobs if all(included.get(name, job[name]) == job[name] for name in axes)]
        for job in fitting:
            job.update(included)
        if not fitting:
            added.append(included)
    return [*jobs, *added] or [{}]


def _with(variables: Variables, context: str, table: Mapping[str, Any]) -> dict[str, str]:
    """The variables, and those of the table, whose values may use them."""
    more = dict(variables)
    for name, value in table.items():
        if isinstance(value, dict):
            more = _with(more, f"{context}.{name}", value)
        elif isinstance(value, str):
            more[f"{context}.{name}".lower()] = _expanded(value, variables)
    return more


def _expanded(text: str, variables: Variables) -> str:
    return _EXPRESSION.sub(lambda expression: variables.get(expression[1].lower(), expression[0]), text)


def _table(value: Any, *keys: str) -> dict[str, Any]:
    """The table below these keys; empty where there is anything else."""
    table = value if isinstance(value, dict) else {}
    return _table(table.get(keys[0]), *keys[1:]) if keys else table


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
