"""Repair: read each word as the words that it may have been before an attack."""
