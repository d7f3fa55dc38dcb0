"""`ovaction accept`: writes the rules that let a run's changed models pass."""

import itertools
import os
from pathlib import Path

from ovaction.config.accepting import with_acceptances
from ovaction.config.matching import found_in
from ovaction.config.rules import Tokens, tokens_to_accept
from ovaction.config.schema import DEFAULT_CONFIG, parse_config, read_config
from ovaction.config.values import check_regex
from ovaction.containment import is_inside
from ovaction.errors import ConfigError
from ovaction.files import rewrite
from ovaction.records.runs import Run
from ovaction.reports.folder import read_results
from ovaction.sources.git.repository import checkout_of
from ovaction.text import counted, log_safe, one_line, printable

# Earlier releases offered a command with this as its reason, and their comments are still on pull requests.
_PLACEHOLDER = "why this change is intended"


def accept_command(results: Path, config: Path | None, reason: str, include: tuple[str, ...]) -> int:
    if reason.strip(" \t\r\n.").casefold() in ("", _PLACEHOLDER):
        raise ConfigError(
            "--reason gives no reason yet. Say in your own words why the models changed, for the reviewer, "
            'as in --reason "Retrained on the March data".'
        )
    run = read_results(results)
    wanted = _selected(tokens_to_accept(run.models), include)
    lines = ["No model is `changed` in these results, so there is nothing to accept."]
    if wanted:
        path = config or _config_of(run, results)
        content = read_config(path) if os.path.exists(path) else b""
        _write(path, with_acceptances(content, str(path), wanted, printable(reason.strip()), run.models))
        lines = [f"Accepted the change of {one_line(model_id)}" for model_id in wanted]
        lines.append(f"Wrote {path}. Commit it with the {'model' if len(wanted) == 1 else 'models'}.")
    print(log_safe("\n".join(lines + _left_over(run))))
    return 0


def _config_of(run: Run, results: Path) -> Path:
    """The config that the run read or would have, from the folder that it ran in, which needn't be this one."""
    named = _named_config(run)
    name, here = named or DEFAULT_CONFIG, Path.cwd()
    top = checkout_of(".") or "/"
    folders = [folder for folder in (here, *here.parents, *results.resolve().parents) if is_inside(str(folder), top)]
    # A model's file is given from the folder of the run.
    files = [model.file for model in run.models if model.file and model.verdict == "changed"]
    with_models = [folder for folder in folders if any((folder / file).exists() for file in files)]
    with_config = [folder for folder in with_models or folders if (folder / name).exists()]
    folder = (with_config or with_models or [here])[0]
    path = Path(os.path.relpath(folder / name))
    # Results may be a stranger's, so they can't send us to just any file.
    if named and not (with_config and is_inside(os.path.realpath(path), checkout_of(".") or str(folder))):
        raise ConfigError(f"The run read {one_line(str(named))}, which isn't in this project. Name it with --config.")
    return path


def _named_config(run: Run) -> Path | None:
    words = [*run.command, *(word for part in run.parts for word in part.command)]
    for word, following in itertools.pairwise([*words, ""]):
        flag, equals, value = word.partition("=")
        if flag == "--config":
            return Path(value if equals else following)
    return None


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
        rewrite(path, content)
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
