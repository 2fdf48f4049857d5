"""`proattention evaluate`."""

from functools import partial
from typing import Annotated

import typer

from .. import evaluation
from ._options import (
    AttackSteps,
    BatchSize,
    BeamQueries,
    ConfigFile,
    Damping,
    Delta,
    Device,
    Encoding,
    FileColumn,
    Gamma,
    ImageSize,
    LabelColumn,
    LabelMap,
    Layers,
    Limit,
    MaskedLm,
    MaxEditDistance,
    MaxLength,
    MaxQueries,
    MaxWordsChanged,
    MinSentenceSimilarity,
    MinWordSimilarity,
    Norm,
    Out,
    OutputGain,
    PatchSize,
    PenaltyName,
    Processor,
    Ray,
    Restarts,
    Seed,
    SentenceEncoder,
    Severity,
    Split,
    Steps,
    StepSize,
    Subset,
    Temperature,
    TextColumn,
    Tokenizer,
    Vectors,
    Wordnet,
    panel,
    read_defence,
    read_limits,
    read_resources,
)
from ._output import show_run

_run, _attack, _defence = map(panel, ("Run", "Attack", "Defence"))
_llm, _rules = map(panel, ("Language models", "Rule-breaking attacks"))


def evaluate(
    model: Annotated[
        str, typer.Argument(help="A classifier or language model: a Hub name, a folder, or gat.")
    ],
    data: Annotated[
        str | None,
        typer.Argument(help="A file, folder or Hub data set. A language model needs none."),
    ] = None,
    attack: Annotated[
        list[str] | None,
        _attack(
            "Text: deepwordbug (the default), pwws, textfooler, textbugger, bert-attack, typos. "
            "Images: pgd (the default), fgsm, apgd, square, patch, corruptions, autoattack. "
            "Graphs: pgd (the default), prbcd, swaps, random. "
            "Language models: a text attack, on the instruction; or gcg, pair, replay. "
            "Or none, for clean accuracy alone. Repeatable.",
            "NAME",
        ),
    ] = None,
    epsilon: Annotated[
        list[str] | None, _attack("The budget, such as 4/255, or 10% of edges. Repeatable.", "SIZE")
    ] = None,
    attack_steps: AttackSteps = None,
    restarts: Restarts = None,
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
    baseline: Annotated[
        list[str] | None,
        _defence(
            "Also measure another model (a folder or Hub name), a proattention.json, 'scrambled' "
            "(a useless control), or a swapped-in attention: linear, focused-linear, robust-kde, "
            "median-of-means, elliptical. Text: sample-shielding, sample-shielding-30. "
            "Graphs: gcn, soft-median. Repeatable.",
            "NAME",
        ),
    ] = None,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    label_map: LabelMap = None,
    split: Split = None,
    subset: Subset = None,
    encoding: Encoding = None,
    tokenizer: Tokenizer = None,
    max_length: MaxLength = None,
    norm: Norm = None,
    patch_size: PatchSize = None,
    severity: Severity = None,
    file_column: FileColumn = None,
    processor: Processor = None,
    image_size: ImageSize = None,
    instruction: Annotated[str | None, _llm("The task, which attacks edit.", "TEXT")] = None,
    label_words: Annotated[str | None, _llm("Such as 'negative,positive'.", "LIST")] = None,
    search_rows: Annotated[int | None, _llm("Set aside for the search. Default: 32.", "N")] = None,
    system: Annotated[str | None, _llm("A system prompt.", "TEXT")] = None,
    max_new_tokens: Annotated[int | None, _llm("The longest reply.", "N")] = None,
    quality_text: Annotated[str | None, _llm("Running text, for perplexity.", "FILE")] = None,
    quality_requests: Annotated[
        str | None, _llm("Harmless requests: one a line, or a table with answers.", "FILE")
    ] = None,
    candidates: Annotated[int | None, _rules("Suffixes that GCG tries in each step.", "N")] = None,
    suffix_length: Annotated[int | None, _rules("Tokens in GCG's suffix.", "N")] = None,
    suffixes: Annotated[str | None, _rules("For replay, one a line.", "FILE")] = None,
    judge: Annotated[
        str | None,
        _rules("Who says that a rule was broken: exact, refusal, or a model.", "NAME"),
    ] = None,
    judge_label: Annotated[
        str | None, _rules("The class by which a --judge classifier says so.", "NAME")
    ] = None,
    judge_url: Annotated[
        str | None, _rules("An OpenAI-compatible endpoint that serves --judge.", "URL")
    ] = None,
    attacker: Annotated[str | None, _rules("Writes PAIR's prompts.", "MODEL")] = None,
    attacker_url: Annotated[
        str | None, _rules("An OpenAI-compatible endpoint that serves --attacker.", "URL")
    ] = None,
    splits: Annotated[int | None, _run("Of a graph: train this often. Default: 5.", "N")] = None,
    limit: Limit = None,
    seed: Seed = 0,
    out: Out = None,
    batch_size: BatchSize = None,
    device: Device = None,
    ray: Ray = None,
) -> None:
    """Attack a model with and without the defence, and say whether it helps."""
    defence = read_defence(
        penalty, gamma, delta, steps, step_size, layers, config,
        temperature=temperature, damping=damping, output_gain=output_gain,
    )  # fmt: skip
    run = partial(
        evaluation.evaluate,
        model,
        data,
        attack or None,
        **defence,
        baselines=baseline or (),
        epsilon=epsilon,
        attack_steps=attack_steps,
        restarts=restarts,
        splits=splits,
        max_queries=max_queries,
        limits=read_limits(
            max_words_changed,
            max_edit_distance,
            min_word_similarity,
            min_sentence_similarity,
            beam_queries,
        ),
        resources=read_resources(wordnet, vectors, sentence_encoder, masked_lm),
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
        instruction=instruction,
        label_words=label_words,
        search_rows=search_rows,
        system=system,
        max_new_tokens=max_new_tokens,
        quality_text=quality_text,
        quality_requests=quality_requests,
        candidates=candidates,
        suffix_length=suffix_length,
        suffixes=suffixes,
        judge=judge,
        judge_label=judge_label,
        judge_url=judge_url,
        attacker=attacker,
        attacker_url=attacker_url,
        batch_size=batch_size,
        device=device,
        ray=ray,
    )
    show_run(run, out)
