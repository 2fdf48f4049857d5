"""`proattention explain`."""

from pathlib import Path
from typing import Annotated

import typer

from .. import explanation
from .._errors import InputError
from .._printing import plain_text
from ..explanation._result import FILE_NAME, page_path
from ._options import (
    AttackSteps,
    BeamQueries,
    ConfigFile,
    Damping,
    Delta,
    Device,
    Gamma,
    ImageSize,
    Layers,
    MaskedLm,
    MaxEditDistance,
    MaxQueries,
    MaxWordsChanged,
    MinSentenceSimilarity,
    MinWordSimilarity,
    Norm,
    OutputGain,
    PatchSize,
    PenaltyName,
    Processor,
    SentenceEncoder,
    Steps,
    StepSize,
    Temperature,
    Tokenizer,
    Vectors,
    Wordnet,
    panel,
    read_defence,
    read_limits,
    read_resources,
)
from ._output import INTERRUPTED, complain, open_console

_run, _attack, _images = map(panel, ("Run", "Attack", "Images only"))


def explain(
    model: Annotated[str, typer.Argument(help="A text or image classifier: a Hub name or folder.")],
    example: Annotated[
        list[str], typer.Argument(help="A text in quotes, two for a pair, or an image file.")
    ],
    attacked: Annotated[
        list[str] | None,
        _attack("Its twin, twice for a pair. Default: an attack finds one.", "EXAMPLE"),
    ] = None,
    label: Annotated[
        str | None, _attack("The true class. Default: the plain model's answer.", "CLASS")
    ] = None,
    attack: Annotated[
        list[str] | None,
        _attack("As in evaluate. Default: deepwordbug, or pgd. Or none. Repeatable.", "NAME"),
    ] = None,
    against: Annotated[
        str | None,
        _attack("Show the twin for plain or robust. Default: robust, if it falls.", "MODEL"),
    ] = None,
    attack_steps: AttackSteps = None,
    max_queries: MaxQueries = None,
    max_words_changed: MaxWordsChanged = None,
    max_edit_distance: MaxEditDistance = None,
    min_word_similarity: MinWordSimilarity = None,
    min_sentence_similarity: MinSentenceSimilarity = None,
    beam_queries: BeamQueries = None,
    wordnet: Wordnet = None,
    vectors: Vectors = None,
    sentence_encoder: SentenceEncoder = None,
    masked_lm: MaskedLm = None,
    tokenizer: Tokenizer = None,
    epsilon: Annotated[str | None, _images("The budget. Default: 2/255.", "SIZE")] = None,
    norm: Norm = None,
    patch_size: PatchSize = None,
    processor: Processor = None,
    image_size: ImageSize = None,
    penalty: PenaltyName = None,
    gamma: Gamma = None,
    delta: Delta = None,
    steps: Steps = None,
    step_size: StepSize = None,
    temperature: Temperature = None,
    damping: Damping = None,
    output_gain: OutputGain = None,
    layers: Layers = None,
    config: ConfigFile = None,
    out: Annotated[Path, _run(f"An .html file or a folder. Default: {FILE_NAME}.", "PATH")] = Path(
        FILE_NAME
    ),
    seed: Annotated[int, _run("Decides the attack's random choices. Default: 0.", "N")] = 0,
    device: Device = None,
) -> None:
    """Write a page that shows what each layer does with an input and its attacked twin."""
    target = page_path(out)
    limits = read_limits(
        max_words_changed, max_edit_distance, min_word_similarity, min_sentence_similarity,
        beam_queries,
    )  # fmt: skip
    defence = read_defence(
        penalty, gamma, delta, steps, step_size, layers, config,
        temperature=temperature, damping=damping, output_gain=output_gain,
    )  # fmt: skip
    try:
        found = explanation.explain(
            model,
            _one_input(example),
            _one_input(attacked) if attacked else None,
            label=label,
            attacks=attack or None,
            against=against,
            **defence,
            limits=limits,
            resources=read_resources(wordnet, vectors, sentence_encoder, masked_lm),
            epsilon=epsilon,
            norm=norm,
            attack_steps=attack_steps,
            max_queries=max_queries,
            patch_size=patch_size,
            seed=seed,
            tokenizer=tokenizer,
            processor=processor,
            image_size=image_size,
            device=device,
        )
    except KeyboardInterrupt:
        complain("Stopped.")
        raise typer.Exit(INTERRUPTED) from None
    console = open_console()
    console.print(plain_text(found), soft_wrap=True)
    console.print(plain_text(f"\nOpen {found.save(target)}.", "dim"), soft_wrap=True)


def _one_input(parts: list[str]) -> str | tuple[str, ...]:
    if len(parts) > 2:
        raise InputError(f"got {len(parts)} texts, and an example has one or two: put it in quotes")
    return parts[0] if len(parts) == 1 else tuple(parts)
