"""A journal of every visit, and the report and the audit that are made from it."""

from waitroom_mw.journal.entries import Entry, Extent, Kind, Reader
from waitroom_mw.journal.feature import Journal

__all__ = ["Entry", "Extent", "Journal", "Kind", "Reader"]
