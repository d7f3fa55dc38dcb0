"""Holds a subject's answers to an oracle's."""
