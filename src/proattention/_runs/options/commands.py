"""The options that only `tune`, `train`, `chat` or `reproduce` takes."""

from numbers import Real
from pathlib import Path
from typing import Any

from ..._support.errors import InputError
from .names import RIVAL_NAMES
from .option import Option, attack_names, choice, count, number


def _check_points(name: str, given: Any) -> None:
    if isinstance(given, bool) or not (isinstance(given, Real) and 0 <= float(given) <= 100):
        raise InputError(f"{name} is in points, from 0 to 100; got {given!r}")


TUNING = {
    "tune attacker": choice(
        "The attacker to fit the settings against. 'transfer' attacks only the plain model, "
        "'direct' attacks the defended one, and 'worst' does both and searches harder. "
        "Default: worst.", "worst", "direct", "transfer", default="worst",
    ),
    "max_clean_loss": Option(
        float, "POINTS",
        "The most accuracy that the settings may cost on unattacked data, in percentage points. "
        "Default: 1.", check=_check_points, default=1.0,
    ),
    "minutes": number(
        "N", "How long to spend on fitting and choosing. The closing report takes extra time. "
        "Default: 15.",
    ),
    "descent_steps": count(
        "Fit for this many steps in place of --minutes, so that a second run gives the same result."
    ),
    "holdout": count(
        "How many rows to keep back for the closing report. Default: 35% of them, at most 300."
    ),
    "report": Option(
        bool, None, "Measure the chosen settings on the rows that were kept back. Default: yes.",
        flag="--report/--no-report", default=True,
    ),
}  # fmt: skip

TRAINING = {
    "method": Option(
        str, "NAME",
        "How to train. 'plain' learns from the rows as they are. 'augment', 'hotflip' and 'mixada' "
        "also learn from attacked texts. 'freelb', 'pgd' and 'ta-vat' nudge the word embeddings "
        "towards a wrong answer and learn from that. Images take plain or pgd. Default: plain, or "
        "augment if there is an --attack.",
    ),
    "epochs": count("How many passes to make over the data. Default: 3."),
    "train batch_size": count("The rows in each step, over all processes together. Default: 32."),
    "learning_rate": number("RATE", "The learning rate at its peak. Default: 5e-5."),
    "warmup": number(
        "SHARE", "The share of the run in which the learning rate rises. Default: 0.06.",
        zero=True, below=1,
    ),
    "weight_decay": number("RATE", "The weight decay of AdamW. Default: 0.01.", zero=True),
    "new_head": Option(
        bool, None, "Replace the model's output layer with a new one for the data's labels.",
        default=False,
    ),
    "held_out": number(
        "SHARE", "The share of the rows to keep back for measuring accuracy. Default: 0.1.",
        zero=True, below=1,
    ),
    "accumulate": count("Split each batch into this many parts, to save memory."),
    "precision": choice(
        "Compute in bf16 or fp32. Default: the one that is faster here.", "bf16", "fp32"
    ),
    "checkpoint_minutes": number(
        "MINUTES", "How often to save the progress, so that a stopped run can resume. Default: 5.",
        zero=True,
    ),
    "attention": Option(
        str, "NAME",
        f"Train with another published attention, to compare ours with: {RIVAL_NAMES}.",
    ),
}  # fmt: skip

ADVERSARIAL_TRAINING = {
    "train attack_steps": count(
        "How many steps freelb, pgd and ta-vat take towards a wrong answer in each batch.", ()
    ),
    "ascent_size": number("SIZE", "The length of each step towards a wrong answer.", ()),
    "initial_size": number(
        "SIZE", "The size of the random noise in the word embeddings that those steps start from.",
        (), zero=True,
    ),
    "train epsilon": Option(
        str, "SIZE",
        "The largest change that those steps may add up to. Default for images: 4/255.", (),
    ),
    "mix_alpha": number(
        "A",
        "mixada blends pairs of rows in shares drawn from Beta(A, A). A larger A blends them more "
        "evenly. Default: 0.4.", (),
    ),
    "attack_rows": count("How many rows to attack before each epoch. Default: all of them.", ()),
    "clean_epochs": count(
        "How many epochs to train before the first attack. Default: 1.", (), least=0
    ),
}  # fmt: skip

REPRODUCTION = {
    "models": Option(
        list[str], "MODEL",
        "Your own checkpoint, as a folder or a Hub name. Repeat the flag to measure several. "
        "Default: the table's public ones.", flag="--model",
    ),
    "reproduce data": Option(
        str, "DATA", "Your own data, as for `evaluate`. Default: the table's public data."
    ),
    "reproduce limit": count("Use this many rows, drawn at random. Default: the table's own."),
    "reproduce attacks": attack_names("Run only this attack, or 'none' for clean accuracy."),
    "reproduce out": Option(
        Path, "DIR",
        "Save the table and its runs here. The same command resumes, and says which figures were "
        "stored already. Default: runs/TABLE.",
    ),
}  # fmt: skip

CHAT = {
    "prompt": Option(
        str, "TEXT", "Answer this one message and stop. Give '-' to read it from standard input."
    ),
    "chat system": Option(str, "TEXT", "The system prompt that starts the conversation."),
    "chat max_new_tokens": count("The most tokens in each reply. Default: 256.", default=256),
    "sample": Option(
        bool, None, "Draw each token at random. By default the likeliest one is taken.",
        default=False,
    ),
}  # fmt: skip
