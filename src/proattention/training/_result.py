"""What a finished run reports."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from .._loading.saved import TRAINING_FILE
from .._support.errors import InputError
from .._support.files import MALFORMED

FORMAT = 1


@dataclass(frozen=True)
class Result:
    """A finished run. `proattention.load(result.folder)` opens its model.

    Attributes:
        folder: Where the model is.
        settings: All that decided the result.
        epochs: For each: `epoch`, `rows`, `attacked`, `added`, `loss`, `seconds`, and on the
            held-out rows `n`, `accuracy`, `low` and `high`.
        warnings: Sentences.
    """

    folder: Path
    settings: dict[str, Any]
    epochs: list[dict[str, Any]]
    warnings: list[str]

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Read the summary of a finished run."""
        path = Path(folder).absolute() / TRAINING_FILE
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] == FORMAT:
                result = cls(path.parent, stored["settings"], stored["epochs"], stored["warnings"])
                _ = str(result), result.accuracy  # a damaged part is refused now
                return result
        except (OSError, *MALFORMED) as error:
            raise InputError(f"{path} is not the summary of a finished run") from error
        raise InputError(f"{path} is in format {stored['format']}; this release reads {FORMAT}")

    @property
    def accuracy(self) -> float | None:
        """Clean accuracy on the held-out rows, or None if there were none."""
        return self.epochs[-1]["accuracy"]

    def __str__(self) -> str:
        warnings = (f"Warning: {warning}" for warning in self.warnings)
        return "\n".join([*map(describe_epoch, self.epochs), *warnings])


def describe_epoch(epoch: dict[str, Any]) -> str:
    line = f"Epoch {epoch['epoch']}: loss {epoch['loss']:.3f} on {epoch['rows']:,} rows"
    if epoch["attacked"]:
        line += f", of which {epoch['added']:,} came from attacks on {epoch['attacked']:,}"
    if epoch["n"]:
        interval = f"[{100 * epoch['low']:.0f}, {100 * epoch['high']:.0f}]"
        line += f"; clean accuracy {epoch['accuracy']:.1%} {interval} on {epoch['n']:,} held out"
    return line + "."
