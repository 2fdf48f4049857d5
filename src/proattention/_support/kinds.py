"""What several packages name: the kinds of input, of backward pass and of head."""

from typing import Literal, get_args

TEXT, IMAGES, GRAPHS, CHAT = KINDS = "text", "images", "graphs", "chat"
RETRIEVAL = "retrieval"  # a kind of run and of attack, on a model for chat

Texts = tuple[str, ...]  # one text, or a pair
Span = tuple[int, int]  # where a part of a text starts and ends

Gradient = Literal["exact", "detached", "plain"]
GRADIENTS: tuple[Gradient, ...] = get_args(Gradient)

# What a text model's head does. Each has its own rule for when an answer is right.
SINGLE_LABEL, MULTI_LABEL, REGRESSION = "text-classification", "multi-label", "regression"
TAGGING, ANSWERING = "token-classification", "question-answering"
ZERO_SHOT, RANKING = "zero-shot-classification", "ranking"
HEADS = (SINGLE_LABEL, MULTI_LABEL, REGRESSION, TAGGING, ANSWERING, ZERO_SHOT, RANKING)
