"""Results as one page for a review."""

from hepgof.reporting.page import report

__all__ = ["report"]
