"""Repair for what is not a plain text classifier: other pipelines, and sentence-transformers.

Each call runs on a shallow copy of its host, so that threads share nothing that changes.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from .._models.mixing import MIXTURES, REMEDY, MixingTokenizer, mixing
from .._models.reading import Reading
from .._support.errors import InputError
from .._support.files import Record
from ._repair.defence import Repair

TASKS = "zero-shot-classification, token-classification, feature-extraction and fill-mask"


def reads_text(pipeline: Any) -> bool:
    import transformers

    names = ("ZeroShotClassification", "TokenClassification", "FeatureExtraction", "FillMask")
    return isinstance(pipeline, tuple(getattr(transformers, f"{name}Pipeline") for name in names))


def mixing_copy(pipeline: Any) -> Any:
    """A copy that gives its model the mixtures of the `Reading`s that it is called on."""
    twin = copy.copy(pipeline)
    twin.tokenizer = MixingTokenizer(pipeline.tokenizer)
    twin.forward = partial(_forward, pipeline.model, pipeline.forward)
    return twin


def _forward(model: Any, forward: Any, inputs: Any, **options: Any) -> Any:
    if MIXTURES not in inputs:
        raise InputError(f"the repaired words were lost on their way to the model. {REMEDY}")
    with mixing(model, inputs["input_ids"], inputs.pop(MIXTURES)):
        return forward(inputs, **options)


def repairing_copy(pipeline: Any, repair: Repair) -> Any:
    """A copy that repairs its inputs, and whose results speak of the user's own text."""
    generates = _generates(pipeline)
    twin = mixing_copy(pipeline) if repair.soft and not generates else copy.copy(pipeline)
    prepare = _prompt if generates else _preprocess
    twin.preprocess = partial(prepare, twin.preprocess, repair)
    twin.postprocess = partial(_postprocess, twin.postprocess)
    return twin


def _generates(pipeline: Any) -> bool:
    from transformers import TextGenerationPipeline

    return isinstance(pipeline, TextGenerationPipeline)


def _read(repair: Repair, given: Any) -> Any:
    if isinstance(given, str):
        return repair.read(given)
    if isinstance(given, (list, tuple)):
        return type(given)(_read(repair, each) for each in given)
    if isinstance(given, Mapping) and given.keys() == {"text"}:
        return {"text": _read(repair, given["text"])}
    raise InputError(f"repair takes texts and pairs of texts; got {given!r:.80}")


def _preprocess(preprocess: Any, repair: Repair, given: Any, **options: Any) -> Any:
    if options.get("is_split_into_words") or options.get("offset_mapping"):
        raise InputError("repair needs the whole text, and not its words or offsets")
    found = preprocess(_read(repair, given), **options)
    if not isinstance(found, Iterator):
        return found
    return (each | {"sequence": given} if "sequence" in each else each for each in found)


def _postprocess(postprocess: Any, outputs: Any, **options: Any) -> Any:
    results = postprocess(outputs, **options)
    if isinstance(outputs, list) and isinstance(text := outputs[0].get("sentence"), Reading):
        for entity in (each for each in results if each["start"] is not None):
            entity["start"], entity["end"] = text.span(entity["start"], entity["end"])
    return results


def revealed(repair: Repair, given: Any) -> Any:
    """A prompt or a list of messages, after the step for characters."""
    if isinstance(given, dict):
        texts = ("content", "text") & given.keys()
        return given | {key: revealed(repair, given[key]) for key in texts}
    if isinstance(given, list):
        return [revealed(repair, each) for each in given]
    return str(repair._revealed(given)) if isinstance(given, str) else given


def _prompt(preprocess: Any, repair: Repair, prompt: Any, **options: Any) -> Any:
    turns = getattr(prompt, "messages", None)
    shown = type(prompt)(revealed(repair, list(turns))) if turns else revealed(repair, prompt)
    found = preprocess(shown, **options)
    found["prompt_text"] = prompt
    return found


def sentence_features(
    module: Any, repair: Repair, inputs: Sequence[Any], *more: Any, **options: Any
) -> Record:
    twin = copy.copy(module)
    twin.processor = MixingTokenizer(module.processor) if repair.soft else module.processor
    features = type(module).preprocess(twin, _read(repair, list(inputs)), *more, **options)
    if repair.soft and features and MIXTURES not in features:
        raise InputError(f"this model's template drops the repaired words' mixtures. {REMEDY}")
    return features


def sentence_forward(module: Any, features: Record, **options: Any) -> Record:
    with mixing(module.model, features.get("input_ids"), features.pop(MIXTURES, None)):
        return type(module).forward(module, features, **options)
