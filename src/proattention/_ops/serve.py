"""A whole attention call: the adjustments, with a back end between them."""

from typing import NamedTuple

from torch import Tensor

from . import dispatch, reference, sdpa, tiled
from .adjust import adjusted_call, with_gain
from .call import Call, table_of
from .dispatch import Choice
from .learnable import AnySettings, Learnable
from .observer import Observer

_SDPA = Choice("sdpa", "with 0 steps, torch's own attention is enough")
_FUNCTION = Choice("tiled", "no fused kernel can run a penalty that is a Python function")


class Served(NamedTuple):
    output: Tensor
    choice: Choice
    weights: Tensor | None  # the reweighted attention, without the gain, if the call was dense


def serve(
    plain: Call, settings: AnySettings, observe: Observer | None, dense_because: str | None = None
) -> Served:
    """Run a call that `make_call` made from these settings."""
    adjustments = settings.adjustments
    call = adjusted_call(plain, adjustments)
    if observe is not None:
        before, values = reference.weights_and_values(plain)
        after = before if call is plain else reference.weights_and_values(call)[0]
        observe(before, after, values, None)
    if isinstance(settings, Learnable) and settings.fits_coefficients:
        dense_because = dense_because or "the penalty is being fitted"
    function = settings.function if call.steps else None
    if function is not None:
        dense_because = dispatch.why_dense_with_function(call, settings.backend) or dense_because
    weights = None
    if dense_because is not None:
        output, weights = reference.attend_with_weights(
            call, table_of(settings, call.value), function
        )
        choice = Choice("reference", dense_because)
    elif function is not None:
        output, choice = tiled.attend_with_function(call, function), _FUNCTION
    elif adjustments.active and _suits_sdpa(call, settings):
        output, choice = sdpa.attend(call), _SDPA
    else:  # 0 steps alone stay here too: they are how a back end is compared with plain attention
        output, choice = dispatch.attend(call, settings.backend)
    return Served(with_gain(output, adjustments), choice, weights)


def _suits_sdpa(call: Call, settings: AnySettings) -> bool:
    return settings.backend == "auto" and sdpa.serves(call) and not dispatch.why_standard()
