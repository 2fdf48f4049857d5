"""Route a transformers pipeline's calls through the defences that stand before its model."""

import copy
import sys
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import nn

from .._adapters.threads import as_one_call
from .._models.image import ImageClassifier
from .._models.modules import is_sentence_model, transformer_in
from .._models.reading import Reading
from .._support.compat import pipeline_parameters
from .._support.errors import InputError
from .._support.files import Record
from .._support.kinds import CHAT, IMAGES, TEXT
from ..attacks.text._words import Texts
from . import _text_hosts as hosts
from ._attention import ProAttention
from ._classifiers import by_form, classifier_of, encodable, is_stock, outputs_of, truncation_of
from ._protocol import Defence, check_inputs, reads_all, wrappers_in
from ._repair.defence import Repair, repair_for
from ._stack import active_wrappers, stored_defences
from ._target import Target, wrapped

_BASE = "transformers.pipelines.base"
_TASKS = "text-classification, image-classification and text-generation"


def is_pipeline(given: object) -> bool:
    base = sys.modules.get(_BASE)  # nobody holds a pipeline without it
    return base is not None and isinstance(given, base.Pipeline)


def module_of(given: Any) -> nn.Module:
    if is_pipeline(given):
        return given.model
    if not isinstance(given, nn.Module):
        hint = "; pass its .model" * isinstance(getattr(given, "model", None), nn.Module)
        raise InputError(
            "the model must be a torch.nn.Module or a transformers pipeline; "
            f"got {type(given).__name__}{hint}"
        )
    return given


def check_servable(given: Any, stack: Sequence[Defence]) -> None:
    """Raise unless every defence that stands before the model can be run on `given`."""
    if not (wrappers := wrappers_in(stack)):
        return
    only_repair = _only_repair(wrappers)
    if only_repair and (host := _text_host(given)):
        wrapped(Target(TEXT, host.model, None, tokenizer=host.tokenizer), wrappers)
        return
    if not is_pipeline(given):
        raise InputError(
            f"the defence {wrappers[0].name} works on the inputs, which a bare model never sees. "
            "Give a pipeline: robustify(transformers.pipeline(TASK, MODEL), defence=...)"
        )
    if (kind := _kind_of(given)) is None:
        unfit = next((each for each in wrappers if not isinstance(each, Repair)), wrappers[0])
        tasks = f"text-classification, text-generation, {hosts.TASKS}" if only_repair else _TASKS
        raise InputError(
            f"the defence {unfit.name} cannot serve a {type(given).__name__}; it needs one of the "
            f"pipelines for {tasks}"
        )
    check_inputs(wrappers, kind)
    wrapped(_target(given, kind, None), wrappers)


def default_for(given: Any) -> Defence:
    """Repair for a pipeline that reads text. A bare model never sees the text."""
    kind = _kind_of(given) if is_pipeline(given) else None
    if kind == TEXT or (is_pipeline(given) and hosts.reads_text(given)):
        return repair_for(given.model, given.tokenizer)
    return Repair() if kind == CHAT else ProAttention()


def route(given: Any, stack: Sequence[Defence]) -> None:
    """The host reads the stack from its model at each call, so the two cannot disagree."""
    if wrappers_in(stack):
        host, routes = _routes(given)
        vars(host).update({name: partial(run, host) for name, run in routes.items()})


def unroute(given: Any) -> None:
    if is_routed(given) and not wrappers_in(stored_defences(module_of(given))):
        host, routes = _routes(given)
        for name in routes:
            del vars(host)[name]


def is_routed(given: Any) -> bool:
    host, routes = _routes(given)
    return all(getattr(vars(host).get(name), "func", None) is run for name, run in routes.items())


def _routes(given: Any) -> tuple[Any, Record]:
    if is_sentence_model(given):
        return next(given.children()), {"preprocess": _features, "forward": hosts.sentence_forward}
    return given, {"get_iterator": _get_iterator, "run_single": _run_single}


def _only_repair(wrappers: Sequence[Defence]) -> Repair | None:
    return wrappers[0] if len(wrappers) == 1 and isinstance(wrappers[0], Repair) else None


def _text_host(given: Any) -> Any:
    """What holds the model and the tokenizer, if it is one that only Repair can serve."""
    if is_sentence_model(given):
        return transformer_in(given)
    return given if is_pipeline(given) and hosts.reads_text(given) else None


def _features(module: Any, *arguments: Any, **options: Any) -> Record:
    return as_one_call(module.model, _defended_features, module, *arguments, **options)


def _defended_features(module: Any, *arguments: Any, **options: Any) -> Record:
    if not (wrappers := active_wrappers(module.model)):
        return type(module).preprocess(module, *arguments, **options)
    if (repair := _only_repair(wrappers)) is None:
        raise InputError("of the defences that work on the inputs, only repair serves this model")
    return hosts.sentence_features(module, repair, *arguments, **options)


def _kind_of(pipeline: Any) -> str | None:
    import transformers

    kinds = {
        transformers.TextClassificationPipeline: TEXT,
        transformers.ImageClassificationPipeline: IMAGES,
        transformers.TextGenerationPipeline: CHAT,
    }
    return next((kind for known, kind in kinds.items() if isinstance(pipeline, known)), None)


def _target(pipeline: Any, kind: str, run: Any) -> Target:
    model = pipeline.model
    outputs = outputs_of(pipeline, pipeline_parameters(pipeline)[2]) if kind == TEXT else None
    return Target(kind, model, run, model.config.num_labels, pipeline.tokenizer, outputs=outputs)


def _run_single(pipeline: Any, input: Any, *parameters: Record) -> Any:
    return next(iter(_get_iterator(pipeline, [input], 0, 1, *parameters)))


def _get_iterator(pipeline: Any, inputs: Any, _: int, size: int, *parameters: Record) -> Any:
    """Each batch gets the defences that the model has when its turn comes."""
    is_indexed = isinstance(inputs, Sized) and hasattr(inputs, "__getitem__")
    waiting = (inputs[index] for index in range(len(inputs))) if is_indexed else iter(inputs)
    checked: list[Sequence[Defence]] = [()]

    def answer(batch: list[Any]) -> list[Any]:
        if (wrappers := active_wrappers(pipeline.model)) not in checked:
            check_servable(pipeline, wrappers)  # another pipeline may have changed the stack
            checked.append(wrappers)
        if not wrappers:
            return _own_steps(pipeline, batch, size, parameters)
        if (repair := _only_repair(wrappers)) and _kind_of(pipeline) != TEXT:
            return _own_steps(hosts.repairing_copy(pipeline, repair), batch, size, parameters)
        call = _Call(pipeline, wrappers, size, *parameters)
        outputs = {TEXT: call.texts, IMAGES: call.images, CHAT: call.chats}[str(_kind_of(pipeline))]
        return [pipeline.postprocess(output, **call.after) for output in outputs(batch)]

    batches = iter(lambda: list(islice(waiting, size)), [])
    results = chain.from_iterable(as_one_call(pipeline.model, answer, each) for each in batches)
    return _Counted(results, len(inputs)) if is_indexed else results


def _own_steps(pipeline: Any, items: list[Any], size: int, parameters: Sequence[Record]) -> Any:
    """The results of the pipeline's class, with its own preprocessing and batching."""
    if len(items) == 1 and not _chunks(pipeline, size):  # a loader takes longer than a small model
        return [type(pipeline).run_single(pipeline, items[0], *parameters)]
    return list(type(pipeline).get_iterator(pipeline, items, 0, size, *parameters))


def _chunks(pipeline: Any, size: int) -> bool:
    """Whether even one input makes a batch, as the candidate labels of a text do."""
    return size > 1 and isinstance(pipeline, sys.modules[_BASE].ChunkPipeline)


@dataclass(frozen=True)
class _Counted:
    """Results that come one by one, and have the length of their data set."""

    results: Iterator[Any]
    count: int

    def __iter__(self) -> Iterator[Any]:
        return self.results

    def __len__(self) -> int:
        return self.count


@dataclass(frozen=True)
class _Call:
    """Each method takes a batch as the user gave it, and returns what `postprocess` takes."""

    pipeline: Any
    wrappers: Sequence[Defence]
    batch_size: int
    before: Record  # the call's keywords for `preprocess`, `forward` and `postprocess`
    during: Record
    after: Record

    @torch.no_grad()
    def texts(self, batch: list[Any]) -> list[Any]:
        target, inputs = self.on_texts(batch)
        return [{"logits": torch.from_numpy(row)[None]} for row in target(inputs)]

    def on_texts(self, batch: list[Any]) -> tuple[Target, list[Texts]]:
        """The defended model, and the batch as it takes it."""
        if "text_pair" in self.before:  # it would reach the tokenizer undefended
            before = dict(self.before)
            second = before.pop("text_pair")
            pairs = [{"text": _texts(item)[0], "text_pair": second} for item in batch]
            return replace(self, before=before).on_texts(pairs)
        target = _target(self.pipeline, TEXT, self._logits)
        target = replace(target, outputs=outputs_of(self.pipeline, self.after))
        if reads_all(self.wrappers):
            direct = classifier_of(self.pipeline, self.before.get("max_length"))
            # Tokenizer keywords and subclasses get the pipeline's own steps, one view at a time.
            before = self.before | {"truncation": True, "max_length": direct.max_length}
            own = replace(self, before=before, batch_size=1)._logits
            run = partial(by_form, direct) if is_stock(self.pipeline, self.before) else own
            target = replace(target, run=run, truncates=truncation_of(direct))
            return wrapped(target, self.wrappers), [encodable(_texts(each)) for each in batch]
        return wrapped(target, self.wrappers), list(map(_texts, batch))

    def _logits(self, inputs: Sequence[Texts]) -> np.ndarray:
        items = [dict(zip(("text", "text_pair"), texts, strict=False)) for texts in inputs]
        mixes = any(isinstance(x, Reading) and x.mixtures for texts in inputs for x in texts)
        outputs = self._plainly(items, hosts.mixing_copy if mixes else copy.copy)
        return torch.cat([each["logits"] for each in outputs]).float().numpy()

    @torch.no_grad()
    def images(self, batch: list[Any]) -> list[Any]:
        from transformers.modeling_outputs import ImageClassifierOutput

        target, pixels = self.on_images(batch)
        return [ImageClassifierOutput(logits=row[None]) for row in target(pixels).cpu()]

    def on_images(self, batch: list[Any]) -> tuple[Target, torch.Tensor]:
        from transformers.image_utils import load_image

        from .._models.preparation import prepare_for

        model = self.pipeline.model
        preparation = prepare_for(model, self.pipeline.image_processor, None)
        pixels = torch.stack([preparation.pixels(load_image(x, **self.before)) for x in batch])
        target = _target(self.pipeline, IMAGES, ImageClassifier(model, preparation.normalisation))
        return wrapped(target, self.wrappers), pixels.to(model.device)

    def chats(self, batch: list[Any]) -> list[Any]:
        return list(map(self._chat, batch))

    def _chat(self, prompt: Any) -> Record:
        """The defences see a plain prompt whole, and of a conversation the last message."""
        turns, tokenizer = getattr(prompt, "messages", None), self.pipeline.tokenizer
        last = {"role": "user", "content": prompt} if turns is None else turns[-1]
        if last["role"] != "user" or not isinstance(last["content"], str):
            raise InputError("a defended conversation must end with a text from the user")

        earlier = list(turns or ())[:-1]
        for repair in (each for each in self.wrappers if isinstance(each, Repair)):
            earlier = hosts.revealed(repair, earlier)

        def ask(message: str) -> Any:
            return type(prompt)([*earlier, last | {"content": message}]) if turns else message

        def replies(messages: Sequence[str]) -> list[str]:
            outputs = self._plainly(list(map(ask, messages)))
            if any(len(each["generated_sequence"][0]) > 1 for each in outputs):
                raise InputError("a defended pipeline gives one reply; drop num_return_sequences")
            new = (o["generated_sequence"][0][0][o["input_ids"].shape[-1] :] for o in outputs)
            return [tokenizer.decode(tokens, skip_special_tokens=True) for tokens in new]

        with torch.no_grad():
            target = wrapped(_target(self.pipeline, CHAT, replies), self.wrappers)
            (reply,) = target([last["content"]])
        ids = self.pipeline.preprocess(prompt, **self.before)["input_ids"]
        whole = [*ids[0].tolist(), *tokenizer.encode(reply, add_special_tokens=False)]
        sequence = torch.tensor([[whole]])
        return {"generated_sequence": sequence, "input_ids": ids, "prompt_text": prompt}

    def _plainly(self, items: list[Any], copy_of: Any = copy.copy) -> list[Any]:
        """The model's outputs, by the pipeline's own preprocessing and batching."""
        plain = copy_of(self.pipeline)
        plain.postprocess = lambda output: output
        return _own_steps(plain, items, self.batch_size, (self.before, self.during, {}))


def _texts(item: Any) -> Texts:
    if isinstance(item, Mapping) and item.keys() <= {"text", "text_pair"}:
        item = [[item[key] for key in ("text", "text_pair") if item.get(key) is not None]]
    texts = item[0] if isinstance(item, list) and len(item) == 1 else [item]
    if not (isinstance(texts, list) and texts and all(isinstance(text, str) for text in texts)):
        raise InputError(f"an input must be a text, or hold text and text_pair; got {item!r:.80}")
    return tuple(texts)
