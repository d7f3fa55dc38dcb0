"""Talking to GitHub: the runner's files and commands, the event, the base commit and the comment."""

from ovaction.github.comment import comment_command

__all__ = ["comment_command"]
