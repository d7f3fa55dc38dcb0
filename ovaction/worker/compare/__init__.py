"""Puts two versions of a model through the same cases, and measures what differs. It judges nothing."""
