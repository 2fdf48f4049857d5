"""Put defences on a model or a pipeline, pause them, and take them off."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from ._adapters.threads import between_calls
from ._config import Config, Selectors
from ._penalties import PerHead
from ._settings import Backend, Gradient, PenaltyLike
from .defences import _stack
from .defences._pipelines import check_servable, default_for, module_of, route, unroute
from .defences._registry import DefenceChoice, DefenceLike

ModelOrPipeline = TypeVar("ModelOrPipeline")


def robustify(
    model: ModelOrPipeline,
    penalty: PenaltyLike | Config | None = None,
    *,
    defence: DefenceLike | Iterable[DefenceLike] | None = None,
    steps: int | None = None,
    step_size: PerHead | None = None,
    temperature: PerHead | None = None,
    output_gain: PerHead | None = None,
    damping: PerHead | None = None,
    layers: Selectors | None = None,
    gradient: Gradient | None = None,
    backend: Backend | None = None,
) -> ModelOrPipeline:
    """Defend a model or a transformers pipeline, in place, and return it.

    No weight and no other model changes. A second call replaces the defences of the first, and a
    call that raises changes nothing. It waits for the calls that other threads are making.

    Args:
        defence: A defence, or a list of them in the order in which they see an input. Each is a
            `Defence`, a name such as "sample-shielding:samples=30", a penalty or a `Config`.
            "none" removes all. By default it is `Repair()` for a pipeline that reads text, and
            otherwise ProAttention. The other arguments set up ProAttention, and ask for it.
        penalty: A penalty, its name, a list with one per head, a function `w(r)`, or a `Config`,
            whose values the other arguments replace in every layer. None is the default for this
            kind of model, which may change between releases; `status(model).config` pins it.
        steps: How often to reweight: 3 unless given. 0 keeps the weighted mean.
        step_size, temperature, output_gain, damping, gradient, backend: As in `attention`.
        layers: The layers to defend: row numbers of `status`, or globs of module paths.

    Raises:
        ValueError: For bad settings, or a defence that cannot serve this model. One that works on
            the inputs needs a pipeline.

    Warns:
        UndefendedWarning: Naming the chosen layers that cannot be reached, or for a `Config`
            that is plain attention.
    """
    arguments = dict(locals())
    module = module_of(arguments.pop("model"))
    stack = DefenceChoice.of(**arguments).resolve(default=partial(default_for, model))
    check_servable(model, stack)
    with between_calls(module, first=partial(route, model, stack)):
        try:
            _stack.put_on(module, stack)
        finally:
            unroute(model)
    return model


def restore(model: ModelOrPipeline) -> ModelOrPipeline:
    """Remove every defence, and return the model. It then behaves as before, bit for bit."""
    return robustify(model, defence=())


@contextmanager
def disabled(model: ModelOrPipeline) -> Iterator[ModelOrPipeline]:
    """Run the model plain inside a `with` block. This holds for every thread that uses it."""
    with _stack.disabled(module_of(model)):
        yield model
