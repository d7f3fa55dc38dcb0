"""From arguments to a command, and from its ending to an exit code."""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence

from ovaction.cli.arguments import parse, reports_folder
from ovaction.config.options import Options, load_options
from ovaction.config.settings import flags_of
from ovaction.config.values import parse_size
from ovaction.errors import NO_VERDICT, Cancelled, ConfigError, NoVerdictError
from ovaction.run.publishing import remove_reports
from ovaction.run.signals import cancellable
from ovaction.sources.fetch.fetching import redact
from ovaction.text import log_safe, printable


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if argv is None:
        # The process is ours. Collecting the records of a large zoo, which hold no cycles, would slow a cached run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    try:
        with cancellable():
            out = reports_folder(arguments)
            if out:
                remove_reports(out)
            return _dispatch(parse(arguments), arguments)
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


def options_of(args: argparse.Namespace, argv: list[str]) -> Options:
    given = vars(args)
    settings = {declared.name: given[declared.name] for declared in flags_of(args.command)}
    return load_options(
        args.config,
        settings | {"sources": given.get("sources")},
        out=given.get("out"),
        until="validate" if args.command in ("validate", "record") else "compare",
        command=("ovaction", *(printable(redact(word)) for word in argv)),
    )


def _size(text: str | None) -> int | None:
    try:
        return None if text is None else parse_size(text)
    except ValueError as error:
        raise ConfigError(f"--max-size: {error}.") from None


def _dispatch(args: argparse.Namespace, argv: list[str]) -> int:
    """Imports only the command that is asked for, since a run from the cache takes little longer than its imports."""
    match args.command:
        case "run" | "validate":
            from ovaction.cli.run import run_command

            return run_command(options_of(args, argv))
        case "diff":
            from ovaction.cli.run import diff_command
            from ovaction.config.diff import config_for_diff, for_diff

            args.sources, args.config = [args.new], config_for_diff(args.config, args.old)
            return diff_command(for_diff(options_of(args, argv), args.old))
        case "accept":
            from ovaction.cli.accept import accept_command

            return accept_command(args.results, args.config, args.reason, tuple(args.include))
        case "record":
            from ovaction.cli.record import record_command

            return record_command(options_of(args, argv), args.overwrite)
        case "explain":
            from ovaction.cli.explain import explain_command

            return explain_command(options_of(args, argv), args.source, args.budget)
        case "bisect":
            from ovaction.cli.bisect import bisect_command

            return bisect_command(options_of(args, argv), args.good, args.bad)
        case "baseline":
            from ovaction.cli.without_models import baseline_command

            return baseline_command(args.results, args.to)
        case "merge":
            from ovaction.cli.without_models import merge_command

            return merge_command(args.folders, Options(out=args.out))
        case "comment":
            from ovaction.github import comment_command

            return comment_command(args.folder, args.comment_key, args.comment)
        case "tune":
            from ovaction.cli.without_models import tune_command

            return tune_command(args.results, args.all, options_of(args, argv))
        case "cache":
            from ovaction.cli.cache import cache_command

            return cache_command(options_of(args, argv).cache_dir, args.prune, _size(args.max_size), args.older_than)
        case _:
            from ovaction.cli.without_models import schema_command

            return schema_command()
