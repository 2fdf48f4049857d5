"""Measure what a defence buys, with the plain model beside it."""

from ._evaluate import evaluate
from ._report import Report

__all__ = ["Report", "evaluate"]
