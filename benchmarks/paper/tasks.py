"""The text tasks: rows to train on, to tune on and to test on, with none in two of them."""

import re
from functools import cache
from random import Random
from typing import NamedTuple

from proattention._data import match_labels, read_examples
from proattention._support.seeds import shuffled

from ..tuning.setups import HELD_OUT

MOST_TEST_ROWS, TUNING_SHARE, KEY_LETTERS = 1000, 0.25, 80
MADE_UP_WORDS = ("good", "bad", "film", "game", "bank", "large", "small", "world", "quick", "price")
TOPICS, NEWS_WORDS = ("World", "Sports", "Business", "Sci/Tech"), 30
SENTIMENTS = ("negative", "positive")
THREE_WAY = ("entailment", "neutral", "contradiction")


class Task(NamedTuple):
    title: str
    labels: tuple[str, ...]
    test: str
    train: str | None = None
    words: tuple[int | None, int | None] = (None, None)  # kept at the quick and the full size
    epochs: int = 1  # at the quick size
    held_out: int | None = None  # if set, the tuner gets the test file's other rows
    subset: str | None = None


TASKS = {
    "ag-news": Task(
        "AG News", TOPICS, "ag_news/test.csv", "ag_news/train.csv", (NEWS_WORDS, None),
        held_out=MOST_TEST_ROWS,
    ),
    "sst2": Task("SST-2", SENTIMENTS, "sst2/dev.tsv", held_out=HELD_OUT),
    "imdb": Task("IMDB", SENTIMENTS, "imdb/test_1000.txt", "imdb/short_train.tsv", (50, 200), 2),
    "sms-spam": Task("SMS spam", ("ham", "spam"), "sms_spam/messages.tsv", held_out=MOST_TEST_ROWS),
    "mnli": Task("MNLI, mismatched", THREE_WAY, "mnli/mismatched_1000.tsv"),
    "advglue-sst2": Task("AdvGLUE's SST-2", SENTIMENTS, "advglue/dev.json", subset="sst2"),
}  # fmt: skip


class Rows(NamedTuple):
    """Each in a fixed random order. The first n of `test` are those of `evaluate(limit=n)`."""

    train: list
    tune: list
    test: list


def rows_of(job, name):
    task = TASKS[name]
    if job.size == "tiny":
        return Rows(*(_made_up(task, part) for part in Rows._fields))
    words = job.pick(None, *task.words)
    test = _read(job.file(task.test), task, words)
    train = _apart(_read(job.file(task.train), task, words), test) if task.train else []
    if task.held_out:
        test, others = test[: task.held_out], test[task.held_out :]
        return Rows(train, _apart(others, test), test)
    count = round(TUNING_SHARE * len(train))
    return Rows(train[count:], train[:count], test)


def _apart(rows, others):
    """Without the rows that start like one of the others, whatever their case and spacing."""

    def key(row):
        return tuple(re.sub(r"\W", "", text.lower())[:KEY_LETTERS] for text in row[:-1])

    taken = set(map(key, others))
    return [row for row in rows if key(row) not in taken]


@cache
def _read(file, task, words):
    dataset = read_examples(file, subset=task.subset)
    targets = match_labels(dataset, dict(enumerate(task.labels)), None).targets
    rows = [
        (*(_cut(text, words) for text in texts), task.labels[target])
        for (_, texts, _), target in zip(dataset.examples, targets, strict=True)
    ]
    return [rows[index] for index in shuffled(len(rows), 0)]


def _cut(text, words):
    # AG News marks a line break with a backslash, and IMDB with a tag.
    return " ".join(re.sub(r"\\|<br />", " ", text).split()[:words])


def _made_up(task, part):
    rng, texts = Random(part), 2 if "entailment" in task.labels else 1
    return [
        (*(" ".join(rng.choices(MADE_UP_WORDS, k=5)) for _ in range(texts)), label)
        for label in task.labels * (16 // len(task.labels))
    ]
