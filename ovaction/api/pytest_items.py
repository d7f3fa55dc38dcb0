"""A zoo as pytest items."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from ovaction.api.keywords import options_from
from ovaction.api.open_zoo import TESTS, OpenZoo, Test, failure_text
from ovaction.config.plan import Plan
from ovaction.errors import NoVerdictError
from ovaction.records.runs import Judged
from ovaction.records.terms import IMPORT_STAGES
from ovaction.reports.evidence import reason_code
from ovaction.reports.headlines import unchecked
from ovaction.text import log_safe, one_line

ROOT = "model-zoo"
MOST_LISTED = 10


class ZooPlugin:
    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        # Not through pytest_collect_file: a source may be a URL, and only discovery knows which files are models.
        report = yield
        if isinstance(collector, pytest.Session):
            report.result.append(ZooCollector.from_parent(collector, name=ROOT, nodeid=ROOT))
        return report

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        ours = [item for item in session.items if isinstance(item, ModelItem)]
        executed = {item.plan.model.id for item in ours if item.test == "execution"}
        for item in ours:
            item.import_only = item.plan.model.id not in executed

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, ModelItem) and item.caveat and report.when == "call":
            # A report's attributes reach pytest-xdist's controller.
            report.model_zoo_caveat = item.caveat  # type: ignore[attr-defined]
        return report

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        reports = [report for kind in ("passed", "xpassed") for report in terminalreporter.stats.get(kind, ())]
        lines = sorted(f"{r.nodeid}: {r.model_zoo_caveat}" for r in reports if hasattr(r, "model_zoo_caveat"))
        if lines:
            terminalreporter.section(f"models that passed with a caveat: {len(lines):,}", yellow=True)
            for line in lines[:MOST_LISTED]:
                terminalreporter.line(line)
        if lines[MOST_LISTED:]:
            terminalreporter.line(f"... and {len(lines) - MOST_LISTED:,} more; -rP shows all")


class ZooCollector(pytest.Collector):
    def collect(self) -> Iterator["ModelItem"]:
        option = self.config.option
        settings = {
            "device": option.model_zoo_device,
            "against": option.model_zoo_against,
            "no_xfail": option.model_zoo_no_xfail or option.runxfail,
            "no_cache": option.model_zoo_no_cache,
        }
        try:
            zoo = OpenZoo(options_from(option.model_zoo, option.model_zoo_config, settings))
            self.config.add_cleanup(zoo.close)
            if not option.collectonly:
                zoo.start()
        except NoVerdictError as error:
            raise self.CollectError(log_safe(f"ovaction: error: {error}")) from None
        for plan in zoo.plans:
            for test in TESTS:
                name = log_safe(f"{test}[{one_line(plan.model.id)}]")
                # Left to itself, pytest 9.2 makes an id that --lf doesn't recognise when the name holds brackets.
                yield ModelItem.from_parent(self, name=name, nodeid=f"{ROOT}::{name}", zoo=zoo, plan=plan, test=test)


class ModelItem(pytest.Item):
    def __init__(self, *, zoo: OpenZoo, plan: Plan, test: Test, **node: Any) -> None:
        super().__init__(**node)
        self._zoo, self.plan, self.test = zoo, plan, test
        self.import_only = False
        self.caveat = ""
        self.add_marker("model_zoo")

    def runtest(self) -> None:
        model, outcome = self._zoo.outcome(self.plan, self.test, "import" if self.import_only else "compare")
        if outcome.kind == "passed":
            if self.test == "execution":
                self._note_pass(model, outcome.details)
            return
        if outcome.kind == "skipped":
            not_run = self.test == "execution" and model.stage in IMPORT_STAGES
            if model.verdict != "known" or not_run:
                pytest.skip(log_safe(outcome.message))
            # Under --runxfail this returns.
            pytest.xfail(log_safe(outcome.message))
        pytest.fail(failure_text(model, outcome), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.config.rootpath / ROOT, 0, self.name

    def _note_pass(self, model: Judged, details: str) -> None:
        self.add_report_section("call", "ovaction", log_safe(details))
        caveats = [f"No value was checked ({reason_code(model)})."] * unchecked(model) + list(model.warnings)
        self.caveat = log_safe(one_line(" ".join(caveats), 300))
        if model.verdict == "fixed":
            # Shows as XPASS. Never strict, since a fix doesn't close the gate.
            self.add_marker(pytest.mark.xfail(reason=log_safe(one_line(model.note)), strict=False))
