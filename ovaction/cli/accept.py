"""`ovaction accept`: writes the rules that let a run's changed models pass."""

import os
import stat
from pathlib import Path

from ovaction.config.accepting import with_acceptances
from ovaction.config.matching import found_in
from ovaction.config.rules import Tokens, tokens_to_accept
from ovaction.config.schema import DEFAULT_CONFIG, parse_config, read_config
from ovaction.config.values import check_regex
from ovaction.errors import ConfigError
from ovaction.files import write_atomically
from ovaction.records.runs import Run
from ovaction.reports.folder import read_results
from ovaction.text import counted, log_safe, one_line, printable


def accept_command(results: Path, config: Path | None, reason: str, include: tuple[str, ...]) -> int:
    if not reason.strip():
        raise ConfigError("--reason is empty. Say why the models changed, for the reviewer.")
    run = read_results(results)
    wanted = _selected(tokens_to_accept(run.models), include)
    path = config or DEFAULT_CONFIG
    lines = ["No model is `changed` in these results, so there is nothing to accept."]
    if wanted:
        content = read_config(path) if os.path.exists(path) else b""
        _write(path, with_acceptances(content, str(path), wanted, printable(reason.strip()), run.models))
        lines = [f"Accepted the change of {one_line(model_id)}" for model_id in wanted]
        lines.append(f"Wrote {path}. Commit it with the {'model' if len(wanted) == 1 else 'models'}.")
        if config is None and any(word.partition("=")[0] == "--config" for word in run.command):
            lines.append("The run was given --config. If that is another file, give it to this command too.")
    print(log_safe("\n".join(lines + _left_over(run))))
    return 0


def _selected(tokens: Tokens, include: tuple[str, ...]) -> Tokens:
    try:
        for pattern in include:
            check_regex(pattern)
    except ValueError as error:
        raise ConfigError(f"--include: {error}.") from None
    selected = {model_id: own for model_id, own in tokens.items() if not include or found_in(include, model_id)}
    if tokens and not selected:
        raise ConfigError(
            f"--include matches none of the {counted(len(tokens), 'changed model')}. "
            f'It is a regular expression, searched in ids such as "{one_line(min(tokens))}".'
        )
    return selected


def _write(path: Path, content: bytes) -> None:
    # A config that can't be read again, such as one over the size limit, must not replace one that can.
    parse_config(content, f"With the new rules, {path}")
    try:
        mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
        write_atomically(path.resolve(), content)
        if mode is not None:
            path.chmod(mode)
    except OSError as error:
        raise ConfigError(f"The config {path} can't be written: {error.strerror}. Check its permissions.") from None


def _left_over(run: Run) -> list[str]:
    lines = []
    failing = {model.id for model in run.models if model.closes_gate and model.verdict != "changed"}
    if failing:
        lines.append(
            f"A failure can't be accepted, so the gate stays closed for {counted(len(failing), 'model')}, "
            f"such as {one_line(min(failing))}. Mend it, or expect it with an xfail rule."
        )
    if not run.complete:
        lines.append("The run was cancelled, so more models may have changed.")
    return lines
