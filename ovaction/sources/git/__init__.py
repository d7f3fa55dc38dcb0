"""Reads a commit, with no change to the working folder."""
