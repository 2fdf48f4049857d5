"""The commands and their help. Each imports its code only to run, as --help must not wait."""

from typing import Annotated, Any

import typer

from ._options import NO_VALUE, argument, arguments_of, flags

Labelled = Annotated[
    str, argument("DATA", "The examples with their labels: a file, a folder or a Hub data set.")
]
_HUB = "a name on the Hugging Face Hub or a folder"
_GRAPH = "For a graph, give gat or gatv2 to train that graph attention network on DATA."


@flags(arguments_of("evaluation/_evaluate.py", "evaluate"), "fail_under", "require")
def evaluate(
    model: Annotated[
        str,
        argument(
            "MODEL",
            "The model to measure: a name on the Hugging Face Hub, a model folder, a PEFT adapter "
            "folder, an .onnx file, the URL of an endpoint, or a Python function written as "
            f"file.py:function. {_GRAPH}",
        ),
    ],
    data: Annotated[
        str | None,
        argument(
            "DATA",
            "The examples with their labels: a file, a folder or a Hub data set. Without it, a "
            "language model is checked on bundled requests.",
        ),
    ] = None,
    **given: Any,
) -> None:
    """Attack a model with and without a defence, and say whether the defence helps.

    Examples:
      Does the default defence help my text classifier?
        proattention evaluate MODEL reviews.csv --limit 200 --out run
      How easily is my model fooled by disguised words, with no defence?
        proattention evaluate MODEL reviews.csv --defence none --attack abuse
      Is my new model harder to fool than my old one?
        proattention evaluate NEW reviews.csv --against OLD
      Fail a CI job if under 60% of the examples survive the attacks.
        proattention evaluate MODEL reviews.csv --fail-under 0.6
      Attack an image classifier, a graph network or a chat model.
        proattention evaluate MODEL photos/ --epsilon 2/255
        proattention evaluate gat graph.npz --epsilon 10%
        proattention evaluate MODEL canary --attack gcg

    Most runs need only the first three groups of flags below.
    """
    from . import _running

    _running.evaluate(model, data, given)


@flags(arguments_of("tuning/_tune.py", "tune"), required="out")
def tune(
    model: Annotated[str, argument("MODEL", f"The classifier: {_HUB}. {_GRAPH}")],
    data: Labelled,
    **given: Any,
) -> None:
    """Fit a defence's settings to a classifier, and measure them on rows that they never saw.

    Examples:
      Fit ProAttention for 15 minutes.
        proattention tune MODEL reviews.csv --out tuned
      Fit Repair, which corrects disguised words, in its place.
        proattention tune MODEL reviews.csv --defence repair --out tuned
    """
    from . import _running

    _running.tune(model, data, given)


@flags(arguments_of("training/_train.py", "train"), required="out", without="beam_queries")
def train(
    model: Annotated[
        str, argument("MODEL", f"The classifier or base model to start from: {_HUB}.")
    ],
    data: Labelled,
    **given: Any,
) -> None:
    """Fine-tune a classifier, on its data alone or also on attacked versions of it.

    Examples:
      Make a classifier harder to fool with typos, then compare it with the original.
        proattention train MODEL train.csv --method hotflip --out hardened
        proattention evaluate hardened test.csv --against MODEL
      Fine-tune a base model in the ordinary way.
        proattention train google-bert/bert-base-uncased train.csv --out classifier
    """
    from . import _running

    _running.train(model, data, given)


@flags(arguments_of("explanation/_explain.py", "explain"), "out")
def explain(
    model: Annotated[str, argument("MODEL", f"A text or image classifier: {_HUB}.")],
    example: Annotated[
        list[str], argument("EXAMPLE", "A text in quotes, two texts for a pair, or an image file.")
    ],
    **given: Any,
) -> None:
    """Write a page that shows what a defence does with one input, before and after an attack.

    Examples:
      Let an attack change the text.
        proattention explain MODEL "A warm and clever film."
      Give your own attacked version.
        proattention explain MODEL "A great film." --attacked "A gr3at film." --defence repair
    """
    from . import _running

    _running.explain(model, example, given)


@flags(arguments_of("cli/_chat.py", "converse"))
def chat(
    model: Annotated[
        str, argument("MODEL", "A language model: a name on the Hugging Face Hub or a folder.")
    ],
    **given: Any,
) -> None:
    """Talk to a language model, and read its plain and defended answers side by side.

    Examples:
      proattention chat HuggingFaceTB/SmolLM2-135M-Instruct
      proattention chat MODEL --prompt "Name three rivers." --penalty mcp
    """
    from ._chat import converse

    converse(model, **given)


_REPRODUCED = (
    "models", "data", "limit", "out", "attacks", "seed", "batch_size", "device", "ray", "fast",
    "max_queries", "limits", "resources", "attack_steps", "epsilon", "splits", "search_rows",
    "candidates", "suffix_length", "text_columns", "file_column", "label_column", "label_map",
    "split", "subset", "encoding", "max_length", "instruction", "label_words",
)  # fmt: skip


@flags(_REPRODUCED)
def reproduce(
    table: Annotated[
        str, argument("TABLE", "One of: ag-news, mnli, rte, advglue, prompts, gcg, vit, graph.")
    ],
    **given: Any,
) -> None:
    """Rerun an experiment of the ProTransformer paper, with intervals and the worst case.

    Examples:
      The paper's main table, on its public checkpoints. On a CPU this takes many hours.
        proattention reproduce ag-news
      One row of it, on your own checkpoint and data.
        proattention reproduce ag-news --model MODEL --data news.csv --attack deepwordbug --limit 50
      The graph table, which takes minutes.
        proattention reproduce graph

    It checks that it has everything before it starts. Any flag replaces the table's own value.
    """
    from ._reproduce import show_reproduction

    show_reproduction(table, given)


@flags(("limit", "seed", "out", "device"))
def demo(
    images: Annotated[
        bool,
        typer.Option(
            "--images", metavar=NO_VALUE, help="Attack an image classifier on 8 photos instead."
        ),
    ] = False,
    **given: Any,
) -> None:
    """Defend a sentiment model, attack it on bundled reviews, and print what that shows.

    Examples:
      proattention demo
      proattention demo --limit 100 --out run
      proattention demo --images
    """
    from ._demo import show_demo

    show_demo(images, given)
