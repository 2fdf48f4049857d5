"""Digests, seeds and samples. Stored runs depend on every formula here, so none may change."""

import hashlib
import json

import numpy as np


def digest(content: object) -> str:
    """Stands for JSON-like content in a run's identity."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:4])


def sample(rows: int, limit: int | None, seed: int) -> np.ndarray:
    """A random sample, because files are often sorted by label. A larger limit only adds rows."""
    if limit is None or limit >= rows:
        return np.arange(rows)
    return np.sort(shuffled(rows, seed)[:limit])


def shuffled(rows: int, seed: int) -> np.ndarray:
    # NumPy promises that this generator's stream will never change.
    return np.argsort(np.random.RandomState(seed % 2**32).random_sample(rows))
