"""Graphs as users have them: any source becomes `Parts`, and those a checked `Graph`."""

from .graph import Graph, Split
from .sources import is_graph, read_graph

__all__ = ["Graph", "Split", "is_graph", "read_graph"]
