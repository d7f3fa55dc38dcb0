"""The command line: from arguments to a command, and from its ending to an exit code."""

import argparse
import sys
from collections.abc import Sequence

from ovaction.cli.arguments import build_parser
from ovaction.cli.baseline import baseline_command
from ovaction.cli.merge import merge_command
from ovaction.cli.run import run_command
from ovaction.cli.schema import schema_command
from ovaction.cli.tune import tune_command
from ovaction.config.options import Options, load_options, parse_shard
from ovaction.config.schema import Config, parse_size
from ovaction.errors import NO_VERDICT, Cancelled, ConfigError, NoVerdictError
from ovaction.run.signals import cancellable
from ovaction.text import log_safe, printable
from ovaction.zoo.sources import redact


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        with cancellable():
            return _dispatch(_parse(arguments), arguments)
    except (NoVerdictError, OSError) as error:
        print(log_safe(f"ovaction: error: {error}"), file=sys.stderr)
        return NO_VERDICT
    except Cancelled as cancelled:
        print("ovaction: cancelled", file=sys.stderr)
        return cancelled.exit_code
    except Exception:
        import traceback

        # Python's own exit code, 1, would read as the gate's answer.
        print(log_safe(traceback.format_exc()), "This is a fault in ovaction. Please report it.", file=sys.stderr)
        return NO_VERDICT


def parse_run(argv: list[str]) -> Options:
    return _options(_parse(argv), argv)


def _parse(argv: list[str]) -> argparse.Namespace:
    args, rest = build_parser().parse_known_args(argv)
    # argparse takes positional arguments in one stretch, but people put flags between sources.
    takes_more = args.command in ("run", "validate", "record", "bisect")
    if unknown := [word for word in rest if not takes_more or (word.startswith("-") and "--" not in argv)]:
        raise ConfigError(f'Unknown argument "{redact(unknown[0])}". See: ovaction {args.command} --help')
    if takes_more:
        args.sources += [word for word in rest if word != "--"]
    return args


def _options(args: argparse.Namespace, argv: list[str]) -> Options:
    given = vars(args)
    return load_options(
        args.config,
        {key: value for key, value in given.items() if key in Config.__struct_fields__},
        out=given.get("out"),
        xfail=tuple(given.get("xfail", ())),
        no_xfail=given.get("no_xfail", False),
        no_cache=given.get("no_cache", False),
        no_baseline=given.get("no_baseline", False),
        shard=None if given.get("shard") is None else parse_shard(args.shard),
        until="validate" if args.command in ("validate", "record") else "compare",
        command=("ovaction", *(printable(redact(word)) for word in argv)),
    )


def _size(text: str | None) -> int | None:
    try:
        return None if text is None else parse_size(text)
    except ValueError as error:
        raise ConfigError(f"--max-size: {error}.") from None


def _dispatch(args: argparse.Namespace, argv: list[str]) -> int:
    match args.command:
        case "run" | "validate":
            return run_command(_options(args, argv))
        case "baseline":
            return baseline_command(args.results, args.to)
        case "merge":
            return merge_command(args.folders, Options(out=args.out))
        case "tune":
            return tune_command(args.results, args.all)
        case "cache":
            from ovaction.cli.cache import cache_command

            return cache_command(_options(args, argv).cache_dir, args.prune, _size(args.max_size), args.older_than)
        case "record":
            from ovaction.cli.record import record_command

            return record_command(_options(args, argv), args.overwrite)
        case "explain":
            from ovaction.cli.explain import explain_command

            return explain_command(_options(args, argv))
        case "bisect":
            from ovaction.cli.bisect import bisect_command

            return bisect_command(_options(args, argv), args.good, args.bad)
        case "comment":
            from ovaction.github import comment_command

            return comment_command(args.folder, args.comment_key, args.comment)
        case _:
            return schema_command()
