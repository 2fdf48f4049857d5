"""Labelled data as users have it: any source becomes a `Table`, and a table becomes examples."""

from .examples import Dataset, read_examples
from .labels import LabelMatch, doubt_labels, match_labels
from .sources import read_table
from .table import Skipped, Table

__all__ = [
    "Dataset",
    "LabelMatch",
    "Skipped",
    "Table",
    "doubt_labels",
    "match_labels",
    "read_examples",
    "read_table",
]
