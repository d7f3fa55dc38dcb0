"""The names that the page still imports from here."""

from ovaction.reports.coverage import coverage_in_brief, untested_operators
from ovaction.reports.facts import HELP, remarks, tally, topics

__all__ = ["HELP", "coverage_in_brief", "remarks", "tally", "topics", "untested_operators"]
