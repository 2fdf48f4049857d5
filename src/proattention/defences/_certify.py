"""`certify`: which of a pipeline's answers no attack of a stated kind can change."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from .._adapters.threads import as_one_call
from .._rivals.catalogue import is_random
from .._support.checks import check_number
from .._support.compat import pipeline_parameters
from .._support.draws import Draw
from .._support.errors import InputError
from .._support.kinds import IMAGES, TEXT
from ._classifiers import names_of
from ._pipelines import _Call, _kind_of, check_servable, is_pipeline, is_routed
from ._protocol import NotCertified, labels_in, overrides
from ._stack import active_wrappers, is_disabled
from ._target import Outputs, Target, certificate_of


@dataclass(frozen=True)
class Certified:
    """A pipeline's answer to one input, and whether it is proven.

    Attributes:
        label: The answer. Of a model that scores each label apart, the labels that are on, joined
            by "+", or "" if none is. If it is certified, only those that are proven to stay on.
        certified: Whether no attack within `threat` can change it, or take one of those labels off.
        threat: Those attacks, in words. None if it is not certified.
        reason: Why it is not certified. That does not show that an attack exists.
    """

    label: str
    certified: bool
    threat: str | None = None
    reason: str | None = None

    def __bool__(self) -> bool:
        return self.certified


def certify(
    pipeline: Any, inputs: Any, *, threshold: float | None = None, **keywords: Any
) -> list[Certified]:
    """Try to prove a defended pipeline's answer to each input.

    A certificate says that an answer cannot be changed. It does not say that the answer is right.

    Args:
        pipeline: For text or image classification, with a defence such as `Windows`.
        inputs: One input as the pipeline takes it, or several. The result is always a list.
        threshold: The score above which a label is on, where labels are scored apart. 0.5 if None.
        keywords: Those of the calls that the proof is for, such as `max_length`.

    Raises:
        ValueError: If the pipeline has no defence that gives certificates.
    """
    kind = _check(pipeline)
    keywords.pop("batch_size", None)
    parameters = pipeline_parameters(pipeline, **keywords)

    @torch.no_grad()
    def prove(input: Any) -> Certified:
        _check(pipeline)  # another thread may have changed the defence since the last input
        call = _Call(pipeline, active_wrappers(pipeline.model), 1, *parameters)
        target, batch = (call.on_texts if kind == TEXT else call.on_images)([input])
        return _certified(_with_threshold(target, threshold), batch)

    is_one = isinstance(inputs, (str, bytes, Mapping)) or not isinstance(inputs, Iterable)
    return [as_one_call(pipeline.model, prove, each) for each in ([inputs] if is_one else inputs)]


def _check(pipeline: Any) -> str:
    if not is_pipeline(pipeline) or (kind := _kind_of(pipeline)) not in (TEXT, IMAGES):
        raise InputError(
            "certify takes a pipeline for text-classification or image-classification; "
            f"got {type(pipeline).__name__}. For a generator, see proattention.answer."
        )
    if is_disabled(pipeline.model):
        raise InputError("the defence is disabled just now; certify outside that `with` block")
    wrappers = active_wrappers(pipeline.model)
    if not (is_routed(pipeline) and any(overrides(each, "certify") for each in wrappers)):
        raise InputError(
            "this pipeline has no defence that gives certificates. Give it one, as in "
            "robustify(pipeline, defence=Windows(flag=LABEL))."
        )
    check_servable(pipeline, wrappers)
    return str(kind)


def _with_threshold(target: Target, threshold: float | None) -> Target:
    if target.kind == IMAGES and target.classes == 1:  # its one label is on or off
        target = replace(target, outputs=Outputs(names_of(target.model), [0.0]))
    if threshold is None:
        return target
    check_number("threshold", threshold, below=1)
    if not (target.outputs and target.outputs.boundaries):
        raise InputError("threshold is for a model that scores each label apart; this picks one")
    boundaries = [math.log(threshold / (1 - threshold))] * target.classes
    return replace(target, outputs=target.outputs._replace(boundaries=boundaries))


def _certified(target: Target, batch: Any) -> Certified:
    model = target.model
    names, rule = names_of(model), target.outputs and target.outputs.boundaries
    logits = np.array(target(batch)[0].tolist())
    answer = set(np.flatnonzero(logits > rule).tolist()) if rule else {int(logits.argmax())}
    label = "+".join(names[index] for index in sorted(answer))
    trains = any(each.training for each in model.modules())
    if trains or is_random(model) or any(each.random for each in target.wrappers):
        target = replace(target, draw=Draw("certify"))
    proof = certificate_of(target, batch[0])
    if isinstance(proof, NotCertified):
        return Certified(label, False, reason=proof.reason)
    proven = labels_in(proof)
    if not proven <= answer:
        raise InputError(
            f"the certificate of {target.wrappers[0].name} is unsound: it proves an answer that "
            "the pipeline does not give"
        )
    return Certified("+".join(names[index] for index in sorted(proven)), True, proof.threat)
