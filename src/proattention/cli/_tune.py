"""`proattention tune`."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from .. import tuning
from .._adapters.layer import UndefendedWarning
from .._config import FILE_NAME
from .._printing import plain_text
from ..tuning._outcome import CleanLossWarning
from . import _options as flags
from ._output import open_console, resumable, show_run

_tuning, _attack = map(flags.panel, ("Tuning", "Attack"))


def tune(
    model: Annotated[str, typer.Argument(help="A classifier: a Hub name, a folder, or gat.")],
    data: Annotated[str, typer.Argument(help="Labelled data: a file, folder or Hub data set.")],
    out: Annotated[
        Path, _tuning("Folder for the settings and their report. The command resumes there.", "DIR")
    ],
    attacker: Annotated[str, _tuning("worst (the default), direct or transfer.", "NAME")] = "worst",
    max_clean_loss: Annotated[
        float, _tuning("The most clean accuracy to give up. Default: 1.", "POINTS")
    ] = 1.0,
    minutes: Annotated[
        float | None, _tuning("For fitting and choosing, not the report. Default: 15.", "N")
    ] = None,
    descent_steps: Annotated[
        int | None, _tuning("In place of --minutes, for a run that repeats exactly.", "N")
    ] = None,
    holdout: Annotated[
        int | None, _tuning("Rows kept for the report. Default: 35%, at most 300.", "N")
    ] = None,
    report: Annotated[
        bool, _tuning("Measure the result on the held-out rows. Default: yes.")
    ] = True,
    attack: Annotated[
        list[str] | None,
        _attack("As in evaluate. Default: deepwordbug, or pgd. Repeatable.", "NAME"),
    ] = None,
    epsilon: Annotated[
        list[str] | None,
        _attack("Default: 1/255, or 10% of edges. Of several, the largest is tuned for.", "SIZE"),
    ] = None,
    attack_steps: flags.AttackSteps = None,
    restarts: flags.Restarts = None,
    max_queries: flags.MaxQueries = None,
    max_words_changed: flags.MaxWordsChanged = None,
    max_edit_distance: flags.MaxEditDistance = None,
    min_word_similarity: flags.MinWordSimilarity = None,
    min_sentence_similarity: flags.MinSentenceSimilarity = None,
    beam_queries: flags.BeamQueries = None,
    wordnet: flags.Wordnet = None,
    vectors: flags.Vectors = None,
    sentence_encoder: flags.SentenceEncoder = None,
    masked_lm: flags.MaskedLm = None,
    text_column: flags.TextColumn = None,
    label_column: flags.LabelColumn = None,
    label_map: flags.LabelMap = None,
    split: flags.Split = None,
    subset: flags.Subset = None,
    encoding: flags.Encoding = None,
    tokenizer: flags.Tokenizer = None,
    max_length: flags.MaxLength = None,
    norm: flags.Norm = None,
    patch_size: flags.PatchSize = None,
    severity: flags.Severity = None,
    file_column: flags.FileColumn = None,
    processor: flags.Processor = None,
    image_size: flags.ImageSize = None,
    limit: flags.Limit = None,
    seed: flags.Seed = 0,
    batch_size: flags.BatchSize = None,
    device: flags.Device = None,
    ray: flags.Ray = None,
) -> None:
    """Fit the defence's settings to a classifier, and measure them on rows that they never saw."""
    similarities = min_word_similarity, min_sentence_similarity
    limits = flags.read_limits(max_words_changed, max_edit_distance, *similarities, beam_queries)
    resources = flags.read_resources(wordnet, vectors, sentence_encoder, masked_lm)
    with resumable(out), warnings.catch_warnings():
        for printed_below in (UndefendedWarning, CleanLossWarning):
            warnings.simplefilter("ignore", printed_below)
        tuned = tuning.tune(
            model, data, attack or None, attacker=attacker, max_clean_loss=max_clean_loss,
            minutes=minutes, descent_steps=descent_steps, holdout=holdout, limit=limit, seed=seed,
            out=out, report=report, epsilon=epsilon, norm=norm, attack_steps=attack_steps,
            restarts=restarts, max_queries=max_queries, patch_size=patch_size, severity=severity,
            limits=limits, resources=resources, text_columns=text_column or (),
            file_column=file_column, label_column=label_column, label_map=label_map, split=split,
            subset=subset, encoding=encoding, tokenizer=tokenizer, max_length=max_length,
            processor=processor, image_size=image_size, batch_size=batch_size, device=device,
            ray=ray,
        )  # fmt: skip
    console = open_console()
    if (measured := tuned.report) is None:
        console.print(plain_text(tuned.summary, "yellow"), soft_wrap=True)
    else:
        show_run(lambda: measured, out)
    console.print(plain_text(f"The settings are in {out / FILE_NAME}."), soft_wrap=True)
