"""The command line's grammar."""

import argparse
from pathlib import Path
from typing import NoReturn, get_args

from ovaction import __version__
from ovaction.config.schema import Frontend, ReferenceName
from ovaction.errors import ConfigError
from ovaction.records.terms import FailOn, Precision


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message[0].upper()}{message[1:]}. See: {self.prog} --help")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ovaction", description="Test zoos of ONNX models on OpenVINO.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"ovaction {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, job: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=job, description=f"{job[0].upper()}{job[1:]}.", allow_abbrev=False)

    run = command("run", "validate, import, execute and judge every model, and write the reports")
    validate = command("validate", "check only the files and their external data, without OpenVINO")
    record = command("record", "write test data for the models that have none")
    explain = command("explain", "find the first node that diverges, and write a small reproducer")
    bisect = command("bisect", "find the OpenVINO release that made each model worse")
    for zoo in (run, validate, record, bisect):
        zoo.add_argument("sources", nargs="*", metavar="SOURCE", help="a folder, model, archive, URL, hf:// or zoo://")
    explain.add_argument("sources", nargs=1, metavar="MODEL", help="a model, or any source with --include to pick one")
    for any_ in (run, validate, record, explain, bisect):
        _add_common(any_)
    for judging in (run, validate):
        _add_gate(judging)
    for executing in (run, record, explain, bisect):
        _add_execution(executing)
    for on_openvino in (run, explain, bisect):
        _add_openvino(on_openvino)
    run.add_argument("--baseline", metavar="FILE", help="the accepted results; see ovaction baseline")
    run.add_argument("--no-baseline", action="store_true", help="ignore the config's baseline")
    run.add_argument("--against", metavar="SIDE", help="git:REVISION, openvino:RELEASE or a source to compare with")
    for comparing in (run, bisect):
        comparing.add_argument("--max-slowdown", type=float, metavar="RATIO", help="that passes (1.25; 0 is off)")
        comparing.add_argument("--max-memory-growth", type=float, metavar="RATIO", help="that passes (1.5; 0 is off)")
    bisect.add_argument("--good", required=True, metavar="RELEASE", help="a release on which the models were right")
    bisect.add_argument("--bad", metavar="RELEASE", help="a later release, on which some are not")
    bisect.add_argument("--out", type=Path, metavar="DIR", help="for bisect.json and the reports (ovaction-report)")
    bisect.add_argument("--no-cache", action="store_true", help="run every model again; downloads stay cached")
    run.add_argument("--no-cache", action="store_true", help="run every model again; downloads stay cached")
    run.add_argument("--explain-budget", type=float, metavar="SECONDS", help="for finding faulty nodes (60; 0 is off)")
    record.add_argument("--overwrite", action="store_true", help="replace test data that is already there")
    explain.add_argument("--out", type=Path, metavar="DIR", help="for explain.json and repro/ (ovaction-report)")

    baseline = command("baseline", "write the baseline from a run's results")
    baseline.add_argument("results", type=Path, metavar="RESULTS", help="a results.json, or its folder")
    baseline.add_argument("--to", type=Path, required=True, metavar="FILE")

    merge = command("merge", "join the output folders of shards or devices into one gate")
    merge.add_argument("folders", type=Path, nargs="+", metavar="DIR", help="an output folder, or a folder of them")
    merge.add_argument("--out", type=Path, metavar="DIR", help="for the reports (ovaction-report)")

    comment = command("comment", "post the pull request comment for an output folder")
    comment.add_argument("folder", type=Path, metavar="DIR")
    comment.add_argument("--comment-key", metavar="KEY", help="tells one job's comment from another's")
    comment.add_argument("--comment", choices=("auto", "always", "never"), default="auto", help="when to post (auto)")

    tune = command("tune", "print the rules with the tightest tolerances that pass")
    tune.add_argument("results", type=Path, metavar="RESULTS", help="a results.json, or its folder")
    tune.add_argument("--all", action="store_true", help="tighten the models that pass, too")

    cache = command("cache", "show or prune the cache")
    _add_places(cache)
    cache.add_argument("--prune", action="store_true", help="remove what is past the limits below; without one, all")
    cache.add_argument("--max-size", metavar="SIZE", help="keep the most recently used entries, up to this size")
    cache.add_argument("--older-than", type=float, metavar="DAYS", help="remove entries unused for this long")

    command("schema", "print the JSON Schema of ovaction.toml")
    return parser


def _add_places(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="the config (ovaction.toml, if it is there)")
    parser.add_argument("--cache-dir", metavar="DIR", help="for downloads and results (~/.cache/ovaction)")


def _add_common(parser: argparse.ArgumentParser) -> None:
    _add_places(parser)
    add = parser.add_argument_group("models").add_argument
    add("--include", action="append", metavar="RE", help="only the models whose id holds this; repeatable")
    add("--exclude", action="append", metavar="RE", help="not the models whose id holds this; repeatable")
    add("--preset", action="append", dest="presets", metavar="NAME", help="rules for a known zoo: onnx-model-zoo")
    add("--zoo-url", metavar="URL", help="where zoo:// models are downloaded from")
    add("--zoo-index", metavar="URL|FILE", help="the index of the ONNX Model Zoo")
    add = parser.add_argument_group("limits").add_argument
    add("--jobs", type=int, metavar="N", help="workers (as many as the usable cores)")
    add("--timeout", type=float, metavar="SECONDS", help="for one model (600)")
    add("--memory-limit", metavar="SIZE", help="for one worker, such as 4G (none)")
    add("--max-unpacked-size", metavar="SIZE", help="for one archive (100G)")
    add("--max-archive-members", type=int, metavar="N", help="for one archive (500000)")


def _add_gate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("gate").add_argument
    add("--out", type=Path, metavar="DIR", help="for the reports (ovaction-report)")
    add("--fail-on", choices=get_args(FailOn), help="what closes the gate (regression)")
    add("--xfail", action="append", default=[], metavar="RE", help="expect these models to fail; repeatable")
    add("--no-xfail", action="store_true", help="ignore every xfail")
    add("--shard", metavar="I/N", help="only this part of the models, counted from 1; see ovaction merge")


def _add_execution(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("execution").add_argument
    add("--precision", choices=get_args(Precision), help="what the device computes in (f32)")
    add("--reference", choices=get_args(ReferenceName), help="gives the outputs for generated inputs (onnxruntime)")
    add("--seed", type=int, metavar="N", help="for generated inputs (0)")
    add("--corners", action="store_true", default=None, help="also try unusual values")


def _add_openvino(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("OpenVINO").add_argument
    add("--device", metavar="NAME", help="any OpenVINO device (CPU)")
    add("--openvino", metavar="VERSION|WHEEL", help='test this release, "latest" or a wheel (the installed one)')
    add("--frontend", choices=get_args(Frontend), help="decode checks the frontend's two-step path (convert)")
    add("--tolerance", choices=("default", "measured"), help="measured gives shipped test data measured bounds")
    add("--max-drift", type=float, metavar="DRIFT", help="that passes without being accepted")
    add("--rtol", type=float, help="relative tolerance (1e-3; measured for generated inputs)")
    add("--atol", type=float, help="absolute tolerance (1e-7; measured for generated inputs)")
