"""`ovaction bisect`: finds the release that made each model worse, and writes what a bug report needs."""

import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ovaction.cache.store import Store
from ovaction.cli.explain import diagnose
from ovaction.config.options import DEFAULT_OUT, Options
from ovaction.config.schema import parse_size
from ovaction.errors import ConfigError, NoVerdictError
from ovaction.files import write_atomically
from ovaction.pool.launcher import without_secrets
from ovaction.protocol import Explain
from ovaction.records.results import Diagnosis
from ovaction.reports.console import LogProgress
from ovaction.run.bisect import BisectedModel, Bisection, Release, releases_between
from ovaction.run.bisect_report import REGRESSIONS, Bisected, BisectFile, bisected, tracker_report
from ovaction.run.gathering import gather
from ovaction.run.publishing import require_writable
from ovaction.run.releases import install_openvino
from ovaction.run.resources import RunResources
from ovaction.text import counted, shorten

_MOST_LINES = 20


def bisect_command(options: Options, good: str, bad: str | None) -> int:
    """Exits with 0 once bisect.json is written, whatever it says."""
    out, progress = options.out or DEFAULT_OUT, LogProgress()
    require_writable(out)
    if (out / REGRESSIONS).exists() and not (out / "bisect.json").is_file():
        raise ConfigError(f"{out / REGRESSIONS} is not from an earlier bisect, so it is kept. Name another --out.")
    releases = releases_between(options, good, bad)
    progress.announce(f"Searching {counted(len(releases), 'release')}, from {releases[0]} to {releases[-1]}")
    with RunResources(releases[0].options) as resources:
        plans = gather(resources, progress).plans
        shutil.rmtree(out / REGRESSIONS, ignore_errors=True)
        (out / "bisect.json").unlink(missing_ok=True)
        bisection = Bisection(releases, resources, progress)
        bisection.search(plans)
        models = {plan.model.id: Bisected(plan.model.id) for plan in plans}
        models |= {model_id: Bisected(model_id, notes=(why,)) for model_id, why in bisection.doubts.items()}
        models |= {regression.plan.model.id: bisected(regression, releases) for regression in bisection.regressions}
        content = BisectFile(
            good=str(releases[0]), bad=str(releases[-1]), notes=tuple(bisection.notes), models=tuple(models.values())
        )
        write_atomically(out / "bisect.json", msgspec.json.format(msgspec.json.encode(content)) + b"\n")
        for regression in bisection.regressions:
            found = models[regression.plan.model.id]
            progress.announce(f"Writing a reproducer for {found.id}")
            _write_report(out / str(found.folder), found, regression, releases)
    for line in _summary(content, out):
        progress.announce(line)
    return 0


def _write_report(folder: Path, found: Bisected, regression: BisectedModel, releases: Sequence[Release]) -> None:
    history, plan, repro = regression.history, regression.plan, (folder / "repro").absolute()
    good, bad = releases[history.last_good], releases[history.first_bad]
    result = regression.observations[history.first_bad].tested.result
    job = Explain(plan.model, plan.settings, result, str(repro), good_openvino=_first_on_path(good))
    with RunResources(bad.options) as resources:
        try:
            diagnosis = diagnose(resources, job)
        except NoVerdictError as error:
            diagnosis = Diagnosis(str(error))
    shown_on = (bad, good) if (repro / "repro.py").is_file() else ()
    printed = {str(release): _run_reproducer(repro, release, plan.settings.timeout) for release in shown_on}
    write_atomically(folder / "report.md", tracker_report(found, regression, diagnosis, printed).encode())


def _first_on_path(release: Release) -> tuple[str, ...]:
    options = release.options
    if not options.config.openvino:
        return ()
    return (str(install_openvino(options.config.openvino, options.folder_of("openvino"), Store(options.cache_dir))),)


def _run_reproducer(repro: Path, release: Release, timeout: float) -> str:
    """What it prints and how it ends, so that the report claims only what OpenVINO alone has shown."""
    search_path = filter(None, [*_first_on_path(release), os.environ.get("PYTHONPATH")])
    environment = without_secrets(os.environ) | {"PYTHONPATH": os.pathsep.join(search_path)}
    limit = release.options.config.memory_limit

    def limit_memory() -> None:
        if limit:
            resource.setrlimit(resource.RLIMIT_DATA, (parse_size(limit), resource.getrlimit(resource.RLIMIT_DATA)[1]))

    try:
        done = subprocess.run(
            [sys.executable, "-u", str(repro / "repro.py")],
            env=environment,
            preexec_fn=limit_memory,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"(no end after {timeout:g} s)"
    lines = done.stdout.decode(errors="replace").replace(str(repro), "repro").splitlines()
    shown = [shorten(line, 300) for line in lines if line.strip()][:_MOST_LINES]
    ending = f"killed by signal {-done.returncode}" if done.returncode < 0 else f"exit code {done.returncode}"
    return "\n".join([*shown, f"({ending})"])


def _summary(content: BisectFile, out: Path) -> list[str]:
    lines = [""]
    for model in content.models:
        if model.first_bad:
            lines.append(f"{model.id}: last good {model.last_good}, first bad {model.first_bad}")
            lines += [f"  {shorten(text, 300)}" for text in (model.message, *model.notes)]
            lines.append(f"  Report: {out / str(model.folder) / 'report.md'}")
        elif model.notes:
            lines.append(f"{model.id}: not judged. {model.notes[0]}")
    worse, total = sum(bool(model.first_bad) for model in content.models), counted(len(content.models), "model")
    headline = f"{worse:,} of {total} got worse from OpenVINO {content.good} to {content.bad}."
    return [*lines, *content.notes, f"{headline} Wrote {out / 'bisect.json'}."]
