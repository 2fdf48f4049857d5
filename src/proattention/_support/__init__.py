"""Helpers that know nothing of attention, attacks or defences."""
