"""Plug-in robust attention for pretrained transformers."""

from ._ops.functional import aggregate, attention
from ._penalties import L1, MCP, Huber, HuberMCP

__all__ = ["L1", "MCP", "Huber", "HuberMCP", "aggregate", "attention"]
