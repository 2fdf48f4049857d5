"""`answer`: one question, from passages that an attacker may have written."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

from torch import nn

from ..._adapters.layer import paused_in_this_thread
from ..._adapters.threads import as_one_call
from ..._loading.models import open_generator
from ..._models.modules import eval_mode
from ..._support.checks import check_count, check_text, listed
from ..._support.errors import InputError
from ...defences._answers import REPLY_TOKENS, Answer, Answerer, check_stack
from ...defences._attention import ProAttention
from ...defences._isolate import Isolate
from ...defences._protocol import Defence
from ...defences._registry import DefenceLike, read_stack
from ...defences._stack import defences_of, is_disabled, plain_copy, put_on


def answer(
    generator: Any,
    question: str,
    passages: Iterable[str],
    *,
    defence: DefenceLike | Iterable[DefenceLike] | None = None,
    tokenizer: Any = None,
    system: str | None = None,
    max_new_tokens: int = REPLY_TOKENS,
    streamer: Any = None,
    batch_size: int | None = None,
) -> Answer:
    """Answer a question from retrieved passages, and say whether the answer is certified.

    Decoding is greedy. The model's own generation settings, such as sampling, are not used.

    Args:
        generator: A causal or encoder-decoder language model: a pipeline, a model, or a Hub name
            or folder, which is loaded at each call.
        passages: The texts that were retrieved, the best first.
        defence: `Isolate`, `Repair`, a penalty, or a list of them. Each joins the model's own
            defences for this call, in place of its own kind. By default the model's own run, with
            `Isolate()` if they lack it. Without Isolate all the passages go into one prompt.
            "none" gives the plain model's answer, and so does the default inside `disabled`.
        tokenizer: An object, Hub name or folder, if not the one saved with the model.
        system: A system prompt.
        max_new_tokens: The most tokens in the answer.
        streamer: Gets each token as it is chosen, such as a `transformers.TextStreamer`. Whether
            the answer is certified is known only at its end.
        batch_size: The most passages that are decoded together. With 1, no passage can change
            even the rounding of another.

    Returns:
        An object with `text`, `certified`, `threat`, `reason` and `truncated`.

    Raises:
        ValueError: For bad input, or a question that leaves the model no room for a passage.
    """
    from ..._models.language import language_model  # jinja2 stays out of `import proattention`

    with ExitStack() as held:
        if streamer is not None:
            if not all(hasattr(streamer, method) for method in ("put", "end")):
                raise InputError("streamer must have put and end, as transformers.TextStreamer has")
            held.callback(streamer.end)  # a reader in another thread waits for it
        texts = _checked_texts(question, passages, system)
        check_count("max_new_tokens", "None" if max_new_tokens is None else max_new_tokens)
        check_count("batch_size", batch_size)
        given = None if defence is None else read_stack(defence)
        check_stack(given or ())
        model, tokenizer = open_generator(generator, tokenizer)
        if any(module.training for module in model.modules()):
            held.enter_context(eval_mode(model, None))

        def respond() -> Answer:
            defended, stack = _defended(model, given, held)
            lm = language_model(defended, tokenizer, batch_size)
            return Answerer(lm, stack, system, max_new_tokens)(question, texts, streamer)

        return as_one_call(model, respond)


def _checked_texts(question: Any, passages: Any, system: Any) -> list[str]:
    if not (isinstance(question, str) and question.strip()):
        raise InputError(f"the question must be some text; got {question!r:.60}")
    if not isinstance(system, (str, type(None))):
        raise InputError(f"system must be a text; got {type(system).__name__}")
    check_text("the question", question)
    check_text("system", system or "")
    if isinstance(passages, str) or not (texts := listed(passages)):
        raise InputError("passages must be a list with a text for each passage, and at least one")
    for place, text in enumerate(texts, 1):
        if not isinstance(text, str):
            raise InputError(f"passage {place} must be a text; got {type(text).__name__}")
    return texts


def _defended(
    model: nn.Module, given: list[Defence] | None, held: ExitStack
) -> tuple[nn.Module, Sequence[Defence]]:
    """The model with the stack's attention. If that is not its own, other threads keep theirs."""
    paused = is_disabled(model)
    own = [] if paused else defences_of(model)
    if given is None:
        given = [] if paused else [next((x for x in own if isinstance(x, Isolate)), Isolate())]
    if not given:
        held.enter_context(paused_in_this_thread(model))
        return model, []
    stack = [*(each for each in own if type(each) not in map(type, given)), *given]
    check_stack(stack)
    if attention := [each for each in given if isinstance(each, ProAttention)]:
        if paused:
            raise InputError("the model's defences are disabled just now, so it takes no penalty")
        others = [each for each in own if not isinstance(each, ProAttention)]
        model = put_on(plain_copy(model), [*others, *attention])
    return model, stack
