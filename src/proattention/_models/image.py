"""A model as a function from pixels to logits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from .._support.errors import InputError
from .batching import out_of_memory

if TYPE_CHECKING:  # the readers stay out of `import proattention`
    from .preparation import Normalisation


@dataclass(frozen=True)
class ImageClassifier:
    model: nn.Module
    normalisation: "Normalisation | None"
    groups: Sequence[Sequence[int]] | None = None  # outputs whose probabilities are summed
    size: tuple[int, int] | None = None  # to scale to, if the run's images have another

    def __call__(self, pixels: Tensor) -> Tensor:
        inputs = pixels if self.size is None else scaled(pixels, self.size)
        inputs = self.normalisation(inputs) if self.normalisation else inputs
        # A copy, since a model may normalise in place.
        inputs = inputs.to(next(self.model.parameters()).dtype, copy=True)
        output = self.model(inputs)
        logits = getattr(output, "logits", output[0] if isinstance(output, tuple) else output)
        if not torch.is_tensor(logits) or logits.ndim != 2 or len(logits) != len(pixels):
            raise InputError(f"{type(self.model).__name__} does not return class logits for images")
        if self.groups is not None:
            logits = torch.stack([logits[:, list(g)].logsumexp(1) for g in self.groups], dim=1)
        return linked(logits, pixels)


def scaled(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    if pixels.is_mps:  # it has no backward pass for this
        return scaled(pixels.cpu(), size).to(pixels.device)
    return nn.functional.interpolate(pixels, size, mode="bilinear", antialias=True)


def linked(logits: Tensor, pixels: Tensor) -> Tensor:
    """A model that cuts the gradient off then has a gradient of zero, which the checks report."""
    return logits.float() + 0 * pixels[:, 0, 0, :1]


@torch.no_grad()
def output_names(classifier: ImageClassifier, pixels: Tensor) -> list[str]:
    """Run the model once, which also shows what back end serves and any layer that is missed."""
    try:
        count = classifier(pixels[None]).shape[1]
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        if isinstance(error, InputError) or out_of_memory(error):
            raise
        cause = str(error).partition("\n")[0][:200]
        raise InputError(
            f"the model cannot read a batch of shape {(1, *pixels.shape)}: {cause}. "
            "If it needs another size, give --image-size."
        ) from error
    names = getattr(getattr(classifier.model, "config", None), "id2label", None) or {}
    if len(names) != count:
        return [str(number) for number in range(count)]
    return [str(names[key]) for key in sorted(names, key=int)]
