"""Merging reads folders, so it lives in `run/merging.py`."""

from ovaction.run.merging import merge_folders

__all__ = ["merge_folders"]
