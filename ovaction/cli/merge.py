"""`ovaction merge`: one gate for the runs of several shards or devices."""

from collections.abc import Sequence
from pathlib import Path

from ovaction.config.options import Options
from ovaction.run.merging import merge_folders
from ovaction.run.pipeline import exit_code_of
from ovaction.run.publishing import publish


def merge_command(folders: Sequence[Path], options: Options) -> int:
    merged = merge_folders(folders)
    publish(merged, options)
    return exit_code_of(merged)
