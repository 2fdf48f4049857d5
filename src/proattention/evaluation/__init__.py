"""Measure what a defence buys, with the plain model beside it."""

from .._reports.report import Report
from ._evaluate import evaluate

__all__ = ["Report", "evaluate"]
