"""The old name of `outline`, until its importers have moved."""

from ovaction.reports.evidence import details
from ovaction.reports.outline import Counts, has_news, headline

__all__ = ["Counts", "details", "has_news", "headline"]
