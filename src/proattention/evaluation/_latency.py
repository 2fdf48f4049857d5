"""What each model costs to run."""

import time
from collections.abc import Callable, Mapping, Sized
from typing import TypeVar

LATENCY_EXAMPLES, REPEATS = 8, 3

Inputs = TypeVar("Inputs", bound=Sized)


def latencies(models: Mapping[str, Callable[[Inputs], object]], inputs: Inputs) -> dict[str, float]:
    """Each model's best time per example in milliseconds, taking turns on the same inputs."""
    best = dict.fromkeys(models, float("inf"))
    for _ in range(REPEATS):
        for name, score in models.items():
            start = time.perf_counter()
            score(inputs)
            best[name] = min(best[name], 1000 * (time.perf_counter() - start) / len(inputs))
    return best
