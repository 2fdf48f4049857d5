"""The options about the run, the model, its defence and the data."""

from functools import partial
from pathlib import Path

from ..._support.checks import check_choice
from ..._support.kinds import GRAPHS, HEADS, IMAGES, RETRIEVAL, TEXT
from .names import DEFENCE_NAMES, PENALTY_NAMES
from .option import LANGUAGE, ON_CHATS, ON_IMAGES, ON_TEXT, Option, count, number

_DEFENCE = "NAME[:KEY=VALUE,...]"

RUN = {
    "limit": count("Use only this many rows, drawn at random."),
    "demo limit": count("Use this many rows, drawn at random. Default: 22.", default=22),
    "out": Option(
        Path, "DIR",
        "Save the results in this folder. If the run is stopped, the same command resumes it.",
    ),
    "explain out": Option(
        Path, "PATH", "Write the page to this .html file or folder. Default: explanation.html.",
        default=Path("explanation.html"),
    ),
    "seed": count("The seed that decides every random choice. Default: 0.", least=0, default=0),
    "batch_size": count("The most inputs to run at once. It shrinks if memory runs out."),
    "device": Option(
        str, "NAME", "Where to run, such as cpu or cuda:1. Default: the GPU, if there is one."
    ),
    "train device": Option(
        str, "NAME", "Where to train: cpu or cuda. Default: the GPU, if there is one."
    ),
    "ray": Option(
        str, "ADDRESS", "Spread the work over this Ray cluster. Give 'local' to start one here."
    ),
}  # fmt: skip

COMPARISON = {
    "defence": Option(
        list[str], "NAME",
        f"The defence to measure: {DEFENCE_NAMES}, or a repair.json file. Settings follow "
        f"the name, as {_DEFENCE}. Repeat the flag to stack defences, or give 'none' to measure "
        "the model alone. By default a resumed run keeps its defence, and a model that was saved "
        "with one keeps that. Otherwise a text model gets repair, a run on retrieval gets "
        "isolate, and any other gets attention.",
    ),
    "tune defence": Option(
        str, "NAME",
        f"The defence to fit: attention or repair. Settings follow the name, as {_DEFENCE}. "
        "Default: attention.",
    ),
    "explain defence": Option(
        str, "NAME",
        "The defence to show: attention, repair, or a repair.json file. Settings follow the name, "
        f"as {_DEFENCE}. Default: the one that the model was saved with, or else attention.",
    ),
    "against": Option(
        str, "OLD", "Compare MODEL, as it is, with this older model, and add no defence to either."
    ),
    "baselines": Option(
        list[str], "NAME",
        "Put a further model under the same attacks. Name a defence as for --defence, a "
        "proattention.json file, or another model's folder or Hub name. Graphs also take gcn and "
        "soft-median. Repeat the flag to add several.", flag="--baseline",
    ),
}  # fmt: skip

GATE = {
    "fail_under": Option(
        float, "SHARE",
        "Exit with status 3 if the model's worst-case accuracy is below this share, such as 0.6. "
        "The report is written first.",
    ),
    "require": Option(
        str, "RESULT",
        "Exit with status 3 unless the worst case shows this. 'helps' needs a clear gain over the "
        "plain or old model. 'no-worse' needs to rule out a loss of more than 3 points.",
    ),
}  # fmt: skip

HEAD = {
    "task": Option(
        str, "NAME", f"What the model does, if that is not detected rightly: {', '.join(HEADS)}.",
        ON_TEXT, partial(check_choice, choices=HEADS),
    ),
    "threshold": Option(
        str, "SCORE",
        "The score above which a multi-label or one-output model flags a text, such as 0.8 or "
        "'toxic=0.8,threat=0.3'. Default: 0.5.", ON_TEXT,
    ),
    "tolerance": number(
        "ERROR",
        "How far a regression model's number may be from the label and still be right. "
        "Default: 0.5 for whole-number labels, and otherwise a tenth of their range.", ON_TEXT,
    ),
    "classes": Option(
        str, "LIST",
        "The names of the model's outputs in order, such as 'ham,spam', if it has none. For "
        "zero-shot, the labels to choose from. Default: the data's labels.", ON_TEXT,
    ),
    "outputs": Option(
        str, "NAME",
        "What a function, a URL or your own module returns: logits or probabilities. Default: "
        "probabilities if its first scores all lie from 0 to 1.",
        ON_TEXT, partial(check_choice, choices=("logits", "probabilities")),
    ),
    "hypothesis_template": Option(
        str, "TEXT",
        "For zero-shot: the sentence that each label is put into. Default: 'This example is {}.'",
        ON_TEXT,
    ),
}  # fmt: skip

ENDPOINT = {
    "key_variable": Option(
        str, "NAME", "The environment variable that holds the API key, which is never stored.",
        ON_TEXT,
    ),
    "timeout": number("SECONDS", "How long to wait for each answer. Default: 60.", ON_TEXT),
    "retries": count("How often to try a failed request again. Default: 4.", ON_TEXT, least=0),
    "rate_limit": number("N", "The most requests to send in a second. Default: 10.", ON_TEXT),
}  # fmt: skip

ATTENTION = {
    "penalty": Option(
        str, "NAME",
        "The rule by which a token that lies far from the others loses weight: "
        f"{PENALTY_NAMES}. Default: huber.",
    ),
    "gamma": Option(
        float, "G",
        "For mcp and huber-mcp: the distance beyond which a token has almost no weight.",
    ),
    "delta": Option(
        float, "D", "For huber and huber-mcp: the distance up to which a token keeps its weight."
    ),
    "steps": Option(
        int, "K", "How many times to reweight the tokens. Give 0 for no reweighting. Default: 3."
    ),
    "step_size": Option(
        float, "S", "How much of each reweighting to apply, above 0 and at most 1. Default: 1."
    ),
    "temperature": Option(
        float, "T",
        "Above 1, attention is spread more evenly over the tokens. This is not the temperature of "
        "sampling. Default: 1.",
    ),
    "damping": Option(
        float, "SHARE",
        "Take attention away from tokens that every other token attends to, whatever it is "
        "looking for. 0 leaves them alone. It works in encoders only. Default: 0.",
    ),
    "output_gain": Option(
        float, "G", "Multiply the output of each attention head by this. Default: 1."
    ),
    "layers": Option(
        str, "LIST",
        "Defend only these layers. Give numbers such as 0-2,5, or patterns of their names.",
    ),
    "config": Option(
        Path, "FILE", "Read these settings from a proattention.json, such as `tune` writes."
    ),
}  # fmt: skip

DATA = {
    "text_columns": Option(
        list[str], "NAME",
        "The column that holds the text, by name or number. Give the flag twice for a pair of "
        "texts, or write a+b to join two columns into one text.",
        (TEXT, *ON_CHATS, RETRIEVAL), flag="--text-column",
    ),
    "attacked_column": Option(
        list[str], "NAME",
        "A column with an attacked version of each text, to try in place of our attacks. "
        "Give it twice for a pair.", ON_TEXT,
    ),
    "file_column": Option(
        str, "NAME", "The column that holds each image's file, by name or number.", ON_IMAGES
    ),
    "label_column": Option(
        str, "NAME", "The column that holds the right answer, by name or number.",
        (TEXT, IMAGES, GRAPHS, LANGUAGE, RETRIEVAL),
    ),
    "label_map": Option(
        str, "MAP",
        "Say which of the model's classes each label means, such as '1=World,2=Sports,3=skip'.",
        (TEXT, IMAGES, LANGUAGE),
    ),
    "split": Option(
        str, "NAME", "Which part of a Hub data set or folder to read, such as test.",
        (TEXT, IMAGES, *ON_CHATS, RETRIEVAL),
    ),
    "subset": Option(
        str, "NAME",
        "Which Hub configuration, spreadsheet sheet or AdvGLUE task to read. For a graph, give "
        "'all' or 'largest', which keeps only its largest connected part.",
        (TEXT, GRAPHS, *ON_CHATS, RETRIEVAL),
    ),
    "encoding": Option(
        str, "NAME", "The file's text encoding, such as utf-8. By default it is detected.",
        (TEXT, IMAGES, GRAPHS, *ON_CHATS, RETRIEVAL),
    ),
    "tokenizer": Option(
        str, "MODEL", "Take the tokenizer from this folder or Hub name, if the model has none.",
        (TEXT, *ON_CHATS, RETRIEVAL),
    ),
    "max_length": count("Cut each text to this many tokens. Default: the model's limit.", ON_TEXT),
    "processor": Option(
        str, "MODEL",
        "Take the image processor from this folder or Hub name, if the model has none.", ON_IMAGES,
    ),
    "image_size": count(
        "For a timm model, scale images to this many pixels a side. Default: the model's own size.",
        ON_IMAGES,
    ),
    "splits": count(
        "For a graph, how many times to split the nodes, train and attack. Default: 5.", (GRAPHS,)
    ),
}  # fmt: skip
