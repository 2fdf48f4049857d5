"""Attacks that add and remove edges, to fool a node classifier on many nodes at once."""
