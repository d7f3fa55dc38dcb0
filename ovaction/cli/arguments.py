"""The command line's grammar. A setting's flag comes from its declaration; the rest belong to one command."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from ovaction import __version__
from ovaction.config.declaration import Declared
from ovaction.config.options import DEFAULT_OUT
from ovaction.config.schema import DEFAULT_CONFIG
from ovaction.config.settings import Config, flags_of
from ovaction.errors import ConfigError
from ovaction.sources.fetch.fetching import redact

COMMANDS = {
    "run": "validate, import, execute and judge every model, and write the reports",
    "diff": "compare two models, folders or other sources, and print what differs",
    "validate": "check only the files and their external data, without OpenVINO",
    "accept": "write the rules that accept a run's changed models into the config",
    "record": "write test data for the models that have none",
    "explain": "find the first node that diverges in one model, or the layers that quantization damaged in a copy",
    "bisect": "find the OpenVINO release that made each model worse",
    "baseline": "write the baseline from a run's results",
    "merge": "join the output folders of shards or devices into one gate",
    "comment": "post the pull request comment for an output folder",
    "tune": "print rules with the tightest limits that pass, and for copies of a model",
    "cache": "show or prune the cache",
    "schema": "print the JSON Schema of ovaction.toml",
}
ON_MODELS = ("run", "validate", "record", "explain", "bisect")


def _argument(name: str, commands: str, help: str, **how: Any) -> tuple[str, list[str], dict[str, Any]]:
    return name, commands.split(), {"help": help, **how}


# fmt: off
ARGUMENTS = (
    _argument("sources", " ".join(ON_MODELS), "A folder, model, archive, URL, hf:// or zoo://. Default: the config's.",
              nargs="*", metavar="SOURCE"),
    _argument("old", "diff", "The earlier version: a model, folder, archive, URL, hf:// or zoo://; or git:REVISION.",
              metavar="OLD"),
    _argument("new", "diff", "The later version: a model, folder, archive, URL, hf:// or zoo://.", metavar="NEW"),
    _argument("--config", "diff", "A config with rules for the models, such as their inputs. Default: none.",
              type=Path, metavar="FILE"),
    _argument("--out", "diff", "A folder for the reports of a run. Default: none are written.",
              type=Path, metavar="DIR"),
    _argument("results", "accept baseline tune", "A results.json, or its folder.", type=Path, metavar="RESULTS"),
    _argument("folders", "merge", "An output folder, or a folder of them.", type=Path, nargs="+", metavar="DIR"),
    _argument("folder", "comment", "An output folder.", type=Path, metavar="DIR"),
    _argument("--config", f"{' '.join(ON_MODELS)} accept tune cache", f"The config. Default: {DEFAULT_CONFIG}.",
              type=Path, metavar="FILE"),
    _argument("--out", "run validate explain bisect merge", f"The output folder. Default: {DEFAULT_OUT}.",
              type=Path, metavar="DIR"),
    _argument("--reason", "accept", "Why the models changed, for the reviewer.", required=True, metavar="TEXT"),
    _argument("--include", "accept", "Only the models whose id holds this regular expression. Repeatable.",
              action="append", default=[], metavar="RE"),
    _argument("--overwrite", "record", "Also renew the test data that is already there.", action="store_true"),
    _argument("--against", "explain", "The model in float, or the side that has it. Without a value, the config's.",
              dest="source", nargs="?", const="", metavar="SOURCE"),
    _argument("--explain-budget", "explain", "How long to search for the damaged layers. Default: 600.",
              dest="budget", type=float, default=600.0, metavar="SECONDS"),
    _argument("--good", "bisect", "A release, or a wheel, on which the models are right.",
              required=True, metavar="RELEASE"),
    _argument("--bad", "bisect", "A later release, latest, or a wheel. Default: the one that run would use.",
              metavar="RELEASE"),
    _argument("--to", "baseline", "The file to write.", type=Path, required=True, metavar="FILE"),
    _argument("--comment-key", "comment", "Tells one job's comment from another's.", metavar="KEY"),
    _argument("--comment", "comment", "When to post. Default: auto.",
              choices=("auto", "always", "never"), default="auto"),
    _argument("--all", "tune", "Tighten the models that pass, too.", action="store_true"),
    _argument("--prune", "cache", "Remove what is past the limits below; without one, all.", action="store_true"),
    _argument("--max-size", "cache", "Keep the most recently used entries, up to this size.", metavar="SIZE"),
    _argument("--older-than", "cache", "Remove entries that were unused for this long.", type=float, metavar="DAYS"),
)
# fmt: on


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message[0].upper()}{message[1:]}. See: {self.prog} --help")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ovaction", description="Test zoos of ONNX models on OpenVINO.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"ovaction {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, job in COMMANDS.items():
        command = commands.add_parser(name, help=job, description=f"{job[0].upper()}{job[1:]}.", allow_abbrev=False)
        for argument, takers, how in ARGUMENTS:
            if name in takers:
                command.add_argument(argument, **how)
        groups: dict[str, Any] = {}
        for declared in flags_of(name):
            assert declared.group
            if declared.group.title not in groups:
                groups[declared.group.title] = command.add_argument_group(declared.group.title)
            groups[declared.group.title].add_argument(declared.option, dest=declared.name, **_how_to_read(declared))
    return parser


def _how_to_read(declared: Declared) -> dict[str, Any]:
    if declared.value_type is bool:
        # A key of the config may have to be turned off again.
        is_key = declared.name in Config.__struct_fields__
        return {"action": argparse.BooleanOptionalAction if is_key else "store_true", "help": declared.help}
    ending = "Repeatable." if declared.is_list else f"Default: {declared.default_in_words}."
    return {
        "action": "append" if declared.is_list else "store",
        "type": declared.value_type,
        "choices": declared.choices or None,
        "metavar": declared.metavar,
        "help": f"{declared.help} {ending}",
    }


def parse(argv: list[str]) -> argparse.Namespace:
    args, rest = build_parser().parse_known_args(argv)
    # argparse takes positional arguments in one stretch, but people put flags between sources.
    takes_more = args.command in ON_MODELS
    unknown = [word for word in rest if not takes_more or (word.startswith("-") and "--" not in argv)]
    if unknown:
        raise ConfigError(f'Unknown argument "{redact(unknown[0])}". See: ovaction {args.command} --help')
    if takes_more:
        args.sources += [word for word in rest if word != "--"]
    return args


def reports_folder(argv: list[str]) -> Path | None:
    """Where a `run`, `validate` or `diff` would write, even if its other arguments are wrong."""
    if argv[:1] not in (["run"], ["validate"], ["diff"]) or not {"-h", "--help"}.isdisjoint(argv):
        return None
    parser = _Parser(prog=f"ovaction {argv[0]}", add_help=False, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default=None if argv[0] == "diff" else DEFAULT_OUT)
    out: Path | None = parser.parse_known_args(argv)[0].out
    return out
