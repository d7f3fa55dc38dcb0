"""Talking to GitHub: the runner's files and commands, the event, the base commit and the comment."""

from ovaction.github.relay import comment_command

__all__ = ["comment_command"]
