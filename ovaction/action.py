"""The GitHub Action: inputs in; reports, outputs, a job summary and a comment out."""

import os
import re
import time
import traceback
from pathlib import Path

from msgspec.structs import replace

from ovaction.config.command import repeat_command
from ovaction.config.options import Options
from ovaction.errors import GATE_PASSED, NO_VERDICT, Cancelled, ConfigError, NoVerdictError
from ovaction.files import hand_over
from ovaction.github import runner
from ovaction.github.base import Base, find_checkout
from ovaction.github.client import Client, variable
from ovaction.github.comment import check_key, comment_on, no_verdict_markdown, read_artifact
from ovaction.github.event import is_privileged, read_event, run_url
from ovaction.github.inputs import (
    COMMANDS,
    COMMENT_MODES,
    choice,
    options_from_inputs,
    output_folder,
    result_folders,
    take_inputs,
)
from ovaction.github.review import PullRequestReview
from ovaction.records.runs import Run
from ovaction.reports.console import show_progress
from ovaction.reports.folder import JUNIT, REPORT, RESULTS
from ovaction.reports.markdown import render_markdown
from ovaction.reports.outline import Counts, headline
from ovaction.run.merging import merge_folders
from ovaction.run.pipeline import exit_code_of, gate_from, run_zoo
from ovaction.run.publishing import publish, remove_reports
from ovaction.run.signals import cancellable
from ovaction.sources.address import redact
from ovaction.sources.git.repository import lend_token
from ovaction.text import log_safe, printable

REPORTS = {"junit": JUNIT, "results": RESULTS, "report": REPORT}
CONTAINER_HOME = "/github/home"


def main() -> int:
    try:
        action = ActionRun()
    except NoVerdictError as error:
        _tell_no_verdict(str(error))
        return NO_VERDICT
    return action.perform()


class ActionRun:
    def __init__(self) -> None:
        self.inputs = take_inputs()
        self.mode = choice(self.inputs, "comment", COMMENT_MODES)
        self.key = check_key(self.inputs["comment-key"])
        self.event = read_event()
        self.client = Client(self.inputs["github-token"])
        self.out: Path | None = None
        self.written = [Path(CONTAINER_HOME)] if os.environ.get("HOME") == CONTAINER_HOME else []
        shard = self.inputs["shard"]
        if shard not in ("", "1/1"):
            # The merge speaks for all shards. Where they must speak too, each needs a comment of its own.
            self.mode = "never" if self.mode == "auto" else self.mode
            self.key = self.key or f"shard {shard}"

    def perform(self) -> int:
        started = time.time()
        outcome: Run | str
        try:
            with cancellable():
                commands = {"run": self._run, "merge": self._merge, "comment": self._comment}
                outcome, exit_code = commands[choice(self.inputs, "command", COMMANDS)]()
                self._tell(outcome)
        except Exception as error:  # whatever went wrong, an earlier run's comment must not stand as current
            outcome, exit_code = str(error), NO_VERDICT
            if not isinstance(error, NoVerdictError):
                print(log_safe(traceback.format_exc()))
                outcome = f"ovaction itself failed with {type(error).__name__}. The log has the details."
            _tell_no_verdict(outcome)
        except Cancelled as cancelled:
            runner.set_outputs({"conclusion": "cancelled"})
            return cancelled.exit_code
        finally:
            hand_over(self.written, started, owner_of=".")
        comment_on(self.event, self.client, self.key, outcome, self.mode)
        return exit_code

    def _run(self) -> tuple[Run, int]:
        if is_privileged(self.event):
            self.mode = "never"  # the fault is the workflow's, and no news to the pull request
            raise ConfigError(
                f"Models are not run under {os.environ.get('GITHUB_EVENT_NAME')}, where a fork's files would meet "
                "your secrets and a write token. Run them on pull_request. To comment for forks, add a workflow on "
                'workflow_run with "command: comment".'
            )
        remove_reports(self._choose_output_folder())
        if self.inputs["hf-token"]:
            os.environ["HF_TOKEN"] = self.inputs["hf-token"]
        if self.client.token:
            lend_token(variable("GITHUB_SERVER_URL"), self.client.token)
        options = options_from_inputs(self.inputs)
        is_change = self.event.pull_request or self.event.merge_group
        review = PullRequestReview(Base(self.client, self.event), options) if is_change else None
        options = self._as_run(options, review)
        self.written.append(options.cache_dir)
        gate = review.gate if review else gate_from(options)
        with show_progress() as progress:
            outcome = run_zoo(options, gate, progress)
        run = review.reviewed(outcome) if review else outcome.run
        publish(run, options)
        runner.annotate_models(run, find_checkout())
        return run, outcome.exit_code

    def _as_run(self, asked: Options, review: PullRequestReview | None) -> Options:
        """The options with the base's gate, and with a command that gives the same run on another machine."""
        against = review.against if review else asked.config.against
        if against == "base":
            against = f"git:{review.base.sha}" if review else None
        elif review and self.event.merge_group and re.fullmatch(r"git:(.+/)?", against or ""):
            against = f"git:{review.base.sha}"  # github.base_ref is empty in a merge queue
        kept: dict[str, str | None] = {"against": against}
        if review:
            kept |= {"fail_on": review.fail_on, "baseline": review.baseline_path or asked.config.baseline}
        flags = {key: value for key, value in kept.items() if value != getattr(asked.config, key)}
        config = replace(asked.config, **flags, cache_dir=str((review or asked).cache_dir))
        # An empty flag sets the config's value aside.
        options = replace(asked, config=config, flags=asked.flags | {key: value or "" for key, value in flags.items()})
        command = tuple(printable(redact(word)) for word in repeat_command(options))
        return replace(options, command=command, out=self.out)

    def _merge(self) -> tuple[Run, int]:
        self._choose_output_folder()
        folders = result_folders(self.inputs)
        if not folders:
            raise ConfigError('To merge, set "models" to the output folders, one a line, or to a glob like shards/*.')
        run = merge_folders(folders)
        publish(run, Options(out=self.out))
        if run.conclusion != "success":
            runner.annotate("error", headline(run))  # the shards have marked the files
        return run, exit_code_of(run)

    def _comment(self) -> tuple[Run, int]:
        folder, *more = result_folders(self.inputs) or [output_folder(self.inputs)]
        if more:
            raise ConfigError('A comment takes one output folder. Join several with "command: merge" first.')
        return read_artifact(folder, self.event), GATE_PASSED

    def _choose_output_folder(self) -> Path:
        self.out = output_folder(self.inputs)
        self.written.append(self.out)
        return self.out

    def _tell(self, run: Run) -> None:
        counts = Counts.of(run)
        numbers = {name: getattr(counts, name) for name in ("passed", "failed", "regressed", "changed", "fixed")}
        paths = {output: self.out / name for output, name in REPORTS.items()} if self.out else {}
        runner.set_outputs({"conclusion": run.conclusion, **numbers, **paths})
        runner.add_summary(render_markdown(run, runner.MAX_SUMMARY_BYTES, run_url()))


def _tell_no_verdict(problem: str) -> None:
    runner.annotate("error", problem, title="No verdict")
    runner.set_outputs({"conclusion": "error"})
    runner.add_summary(no_verdict_markdown(problem, run_url()))
