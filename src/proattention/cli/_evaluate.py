"""`proattention evaluate`."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import evaluation
from .._config import Config
from .._errors import InputError
from .._penalties import PENALTIES, Penalty, named_penalty
from ..attacks.text import Limits, Resources
from ._output import show_run

MOST_LAYERS = 100_000


def _panel(title: str) -> Any:
    def option(help: str, metavar: str | None = None) -> Any:
        return typer.Option(help=help, metavar=metavar, rich_help_panel=title, show_default=False)

    return option


_run, _attack, _defence, _data = map(_panel, ("Run", "Attack", "Defence", "Data"))
_text, _images = map(_panel, ("Text only", "Images only"))

Limit = Annotated[int | None, _run("Use this many rows, drawn at random.", "N")]
Seed = Annotated[int, _run("Decides the sample and the attacks. Default: 0.", "N")]
Out = Annotated[Path | None, _run("Folder for the reports. The same command resumes there.", "DIR")]
Device = Annotated[str | None, _run("Such as cpu or cuda:1. Default: the GPU, if any.", "NAME")]


def evaluate(
    model: Annotated[str, typer.Argument(help="A classifier: a Hub name, a folder, or gat.")],
    data: Annotated[str, typer.Argument(help="Labelled data: a file, folder or Hub data set.")],
    attack: Annotated[
        list[str] | None,
        _attack(
            "Text: deepwordbug (the default), pwws, textfooler, textbugger, bert-attack, typos. "
            "Images: pgd (the default), fgsm, apgd, square, patch, corruptions, autoattack. "
            "Graphs: pgd (the default), prbcd, swaps, random. "
            "Or none, for clean accuracy alone. Repeatable.",
            "NAME",
        ),
    ] = None,
    epsilon: Annotated[
        list[str] | None, _attack("The budget, such as 4/255, or 10% of edges. Repeatable.", "SIZE")
    ] = None,
    attack_steps: Annotated[int | None, _attack("Steps of a gradient attack.", "N")] = None,
    restarts: Annotated[int | None, _attack("Runs of a gradient attack. Default: 1.", "N")] = None,
    max_queries: Annotated[int | None, _attack("For each search and example.", "N")] = None,
    max_words_changed: Annotated[
        float | None, _text("A share, such as 0.15. Default: the recipe's, often all.", "SHARE")
    ] = None,
    max_edit_distance: Annotated[int | None, _text("In characters.", "N")] = None,
    min_word_similarity: Annotated[float | None, _text("By word vectors.", "COSINE")] = None,
    min_sentence_similarity: Annotated[float | None, _text("By the encoder.", "COSINE")] = None,
    beam_queries: Annotated[int | None, _text("For the beam search. Default: 500.", "N")] = None,
    wordnet: Annotated[str | None, _text("A WordNet folder or zip, or 'bundled'.", "PATH")] = None,
    vectors: Annotated[str | None, _text("Word vectors as text, or 'bundled'.", "PATH")] = None,
    sentence_encoder: Annotated[str | None, _text("Default: all-MiniLM-L6-v2.", "MODEL")] = None,
    masked_lm: Annotated[str | None, _text("Default: bert-base-uncased.", "MODEL")] = None,
    penalty: Annotated[
        str | None,
        _defence(f"{', '.join(PENALTIES)}. Default: the model's own, or a mild one.", "NAME"),
    ] = None,
    gamma: Annotated[float | None, _defence("For mcp and huber-mcp.", "G")] = None,
    delta: Annotated[float | None, _defence("For huber and huber-mcp.", "D")] = None,
    steps: Annotated[int | None, _defence("Reweighting steps. Default: 3.", "K")] = None,
    step_size: Annotated[float | None, _defence("Above 0, at most 1. Default: 1.", "S")] = None,
    layers: Annotated[str | None, _defence("Such as 0-2,5, or path globs.", "LIST")] = None,
    config: Annotated[
        Path | None, _defence("A proattention.json with the settings.", "FILE")
    ] = None,
    baseline: Annotated[
        list[str] | None,
        _defence("Also measure 'scrambled', a useless control. Graphs: gcn, soft-median.", "NAME"),
    ] = None,
    text_column: Annotated[
        list[str] | None, _text("By name or number. Twice makes a pair; a+b joins two.", "NAME")
    ] = None,
    label_column: Annotated[str | None, _data("By name or number.", "NAME")] = None,
    label_map: Annotated[str | None, _data("Such as '1=World,2=Sports,3=skip'.", "MAP")] = None,
    split: Annotated[str | None, _data("Of a Hub data set or folder.", "NAME")] = None,
    subset: Annotated[
        str | None,
        _data(
            "AdvGLUE task, Hub configuration or sheet. Graphs: all, or largest (component).", "NAME"
        ),
    ] = None,
    encoding: Annotated[str | None, _data("Default: detected.", "NAME")] = None,
    tokenizer: Annotated[str | None, _text("If the model's folder has none.", "MODEL")] = None,
    max_length: Annotated[int | None, _text("In tokens. Default: the model's limit.", "N")] = None,
    norm: Annotated[str | None, _images("Of the budget: linf (the default) or l2.", "NAME")] = None,
    patch_size: Annotated[int | None, _images("In pixels. Default: 16 in 224.", "N")] = None,
    severity: Annotated[int | None, _images("Of corruptions, 1 to 5. Default: 3.", "N")] = None,
    file_column: Annotated[str | None, _images("By name or number.", "NAME")] = None,
    processor: Annotated[str | None, _images("If the model's folder has none.", "MODEL")] = None,
    image_size: Annotated[int | None, _images("For timm. Default: the model's own.", "N")] = None,
    splits: Annotated[int | None, _run("Of a graph: train this often. Default: 5.", "N")] = None,
    limit: Limit = None,
    seed: Seed = 0,
    out: Out = None,
    batch_size: Annotated[int | None, _run("Shrinks by itself if memory runs out.", "N")] = None,
    device: Device = None,
    ray: Annotated[str | None, _run("A Ray cluster, or 'local' to start one.", "ADDRESS")] = None,
) -> None:
    """Attack a classifier with and without the defence, and say whether it helps."""
    limits = Limits(
        max_words_changed=max_words_changed,
        max_edit_distance=max_edit_distance,
        min_word_similarity=min_word_similarity,
        min_sentence_similarity=min_sentence_similarity,
        beam_queries=beam_queries,
    )
    encoders = _given(sentence_encoder=sentence_encoder, masked_lm=masked_lm)
    run = partial(
        evaluation.evaluate,
        model,
        data,
        attack or None,
        penalty=_penalty(penalty, config, _given(gamma=gamma, delta=delta)),
        steps=steps,
        step_size=step_size,
        layers=None if layers is None else list(_layers(layers)),
        baselines=baseline or (),
        epsilon=epsilon,
        attack_steps=attack_steps,
        restarts=restarts,
        splits=splits,
        max_queries=max_queries,
        limits=limits,
        resources=Resources(wordnet=wordnet, vectors=vectors, **encoders),
        limit=limit,
        seed=seed,
        out=out,
        text_columns=text_column or (),
        label_column=label_column,
        label_map=label_map,
        split=split,
        subset=subset,
        encoding=encoding,
        tokenizer=tokenizer,
        max_length=max_length,
        norm=norm,
        patch_size=patch_size,
        severity=severity,
        file_column=file_column,
        processor=processor,
        image_size=image_size,
        batch_size=batch_size,
        device=device,
        ray=ray,
    )
    show_run(run, out)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _penalty(
    name: str | None, config: Path | None, parameters: dict[str, float]
) -> Penalty | Config | None:
    if config is not None:
        if name is not None or parameters:
            raise InputError("--config holds the penalty; leave out --penalty, --gamma and --delta")
        return Config.load(config)
    if name is None and parameters:  # only one penalty takes exactly these parameters
        name = next(n for n, kind in PENALTIES.items() if {*kind.__match_args__} == {*parameters})
    return None if name is None else named_penalty(name, **parameters)


def _layers(listed: str) -> Iterator[int | str]:
    for item in map(str.strip, listed.split(",")):
        if span := re.fullmatch(r"([0-9]{1,9})-([0-9]{1,9})", item):
            first, last = map(int, span.groups())
            if not first <= last < MOST_LAYERS:
                raise InputError(f"--layers {item} is not a range of layers such as 0-2")
            yield from range(first, last + 1)
        else:
            yield int(item) if re.fullmatch(r"-?[0-9]{1,9}", item) else item
