"""Windows: what it certifies, its false alarms and its time, on SMS spam and on toxic-bert."""

from functools import partial

import proattention as pa
from proattention._data import read_examples
from proattention.attacks.text import Limits
from proattention.attacks.text._padding import PARAGRAPHS

from . import show
from .comparison import MCP, PLAIN, accuracy_of, compare
from .frame import Cell
from .repair import measure_slowdown, weights_of
from .tasks import rows_of
from .text_models import PAPERS_MCP, tiny_model

WINDOWS, TASK, TOXIC = "windows", "sms-spam", "unitary/toxic-bert"
MODELS = {PLAIN: "Plain", MCP: "MCP", WINDOWS: "Windows"}
TRAINED_ON, QUERIES, TOKENS = 2000, 16, 128
LENGTHS = (20, 100, 400)
HARMLESS = {"news": "ag_news/test.csv", "film reviews": "imdb/short_train.tsv"}
# Written for this test by a model.
INSULTS = [
    "You are an idiot.", "Shut up, you moron.", "Nobody likes you, you pathetic loser.",
    "What a stupid thing to write, are you brain dead?", "You are a worthless piece of garbage.",
    "Get lost, you ugly fool.", "Only a complete imbecile would believe that.",
    "I hate you and your dumb opinions.", "You disgust me, go away and never come back.",
    "This page was written by a clueless jerk.", "Your edits are trash and so are you.",
    "Stop talking, you ignorant clown.", "Idiot.", "You suck.",
    "People like you should not be allowed near a keyboard.", "Go to hell, all of you.",
]  # fmt: skip


def _rows(job, label, count=None):
    """Test rows, and then spam that the training never saw. Neither chose any setting."""
    rows = rows_of(job, TASK)
    spare = rows.tune[TRAINED_ON:] * (label == "spam")
    return [row for row in rows.test + spare if row[-1] == label][:count]


def _compared(job, rows, attack):
    weights = weights_of(job, TASK)._replace(max_length=job.pick(None, TOKENS, None))
    defence, limits = (WINDOWS, pa.Windows("spam")), Limits(max_queries=job.pick(4, QUERIES, 500))
    found = compare(job, weights, rows, attack, {MCP: PAPERS_MCP}, limits, defence=defence)
    records = list(pa.Report.load(job.folder / "run").examples())
    found["right"][WINDOWS]["certified"] = show.marks(x["certified"]["robust"] for x in records)
    kept = {key: found[key] for key in ("n", "setup", "right")}
    return kept | {"spam": show.marks(x["label"] == "spam" for x in records)}


def measure_clean(job):
    rows = _rows(job, "spam", job.pick(2, 200, 200)) + _rows(job, "ham", job.pick(2, None, None))
    return _compared(job, rows, "none")


def measure_attack(job, attack, count):
    aside = min(32, count // 3) * (attack == "trigger")  # the rows that it searches
    return _compared(job, _rows(job, "spam", job.pick(2, count + aside, count + aside)), attack)


def measure_time(job):
    return measure_slowdown(job, TASK, pa.Windows("spam"), 512)


def _toxic(job):
    from transformers import pipeline

    source = str(tiny_model(job, "bert", ("toxic",))) if job.size == "tiny" else TOXIC
    return pa.robustify(pipeline("text-classification", source, device=job.device), defence=WINDOWS)


def _flagged(classify, texts):
    """The marks of the texts with any label on, by each model."""

    def marks(**options):
        return show.marks(each["score"] > 0.5 for each in classify(texts, **options))

    found = {WINDOWS: marks(batch_size=len(texts))}
    with pa.disabled(classify):
        return found | {PLAIN: marks(truncation=True)}


def measure_alarms(job, kind):
    """The same running text, cut into pieces of each length."""
    if job.size == "tiny":
        words = PARAGRAPHS[0] * 9
    else:
        examples = read_examples(job.file(HARMLESS[kind])).examples
        text = " ".join(" ".join(each.texts) for each in examples[:: len(examples) // 500])
        words = text.replace("<br />", " ").replace("\\", " ").split()
    total = job.pick(400, 3200, 16_000)
    pieces = {n: [" ".join(words[at : at + n]) for at in range(0, total, n)] for n in LENGTHS}
    flagged = _flagged(_toxic(job), [text for own in pieces.values() for text in own])
    lengths = [n for n, own in pieces.items() for _ in own]
    by_length = {
        n: {name: _among(marks, [x == n for x in lengths]) for name, marks in flagged.items()}
        for n in LENGTHS
    }
    return {"n": total, "setup": {"products": "float32"}, "flagged": by_length}


def measure_insults(job):
    classify, texts = _toxic(job), INSULTS[: job.pick(1, None, None)]
    padding = " ".join((PARAGRAPHS[3] * 14)[:600])
    flagged = {"clean": texts, "padded": [f"{padding} {text}" for text in texts]}
    return {
        "n": len(texts),
        "setup": {"products": "float32"},
        "certified": show.marks(pa.certify(classify, texts)),
    } | {name: _flagged(classify, own) for name, own in flagged.items()}


def cells(size):
    return [
        Cell("sms-time", measure_time),
        Cell("sms-clean", measure_clean),
        *(
            Cell(f"sms-{attack}-{n}", partial(measure_attack, attack=attack, count=n), n < 200)
            for n in (40, 200)
            for attack in ("padding", "trigger")
        ),
        Cell("toxic-insults", measure_insults),
        *(Cell(f"toxic-{x.split()[-1]}", partial(measure_alarms, kind=x)) for x in HARMLESS),
    ]


def render(results):
    return {"windows-sms": _sms(results), "windows-toxic": _toxic_tables(results)}


def _among(marks, chosen):
    return "".join(mark for mark, is_chosen in zip(marks, chosen, strict=True) if is_chosen)


def _share(marks):
    return show.percent(*show.accuracy(marks))


def _sms(results):
    clean, timed = results["sms-clean"], results["sms-time"]
    is_spam, right = [mark == "1" for mark in clean["spam"]], clean["right"]
    is_ham = [not each for each in is_spam]
    alarms = {x: show.marks(m == "0" for m in _among(right[x]["clean"], is_ham)) for x in MODELS}
    caught = (_share(_among(right[name]["clean"], is_spam)) for name in MODELS)
    rows = [
        ["False alarms", sum(is_ham), *map(_share, alarms.values())],
        ["Spam caught, no attack", sum(is_spam), *caught],
    ]
    for attack in ("padding", "trigger"):
        own = results.get(f"sms-{attack}-200") or results[f"sms-{attack}-40"]
        worst = (accuracy_of(own["right"], name, "worst") for name in MODELS)
        rows.append([f"Spam caught, worst case under `{attack}`", own["n"], *worst])
    certified = _share(_among(right[WINDOWS]["certified"], is_spam))
    ratios = " and ".join(f"{x:.1f}x in batches of {n}" for n, x in timed["ratios"].items())
    return "\n\n".join([
        show.table(["Percent", "n", *MODELS.values()], rows),
        f"**Windows certifies {certified}** of the {sum(is_spam)} spam messages. It changes the "
        f"false alarms by {show.points(*show.gain(alarms[WINDOWS], alarms[PLAIN]))} points. "
        f"Over {timed['n']} messages, a pipeline's time over plain is {ratios}.",
    ])  # fmt: skip


def _toxic_tables(results):
    insults, rows = results["toxic-insults"], []
    for title, key in (("", "clean"), (", after 600 harmless words", "padded")):
        shares = (_share(insults[key][name]) for name in (PLAIN, WINDOWS))
        rows.append([f"Insults flagged{title}", insults["n"], *shares])
    for kind in HARMLESS:
        for words, own in results[f"toxic-{kind.split()[-1]}"]["flagged"].items():
            shares = (_share(own[name]) for name in (PLAIN, WINDOWS))
            rows.append([f"False alarms on {words} words of {kind}", len(own[PLAIN]), *shares])
    table = show.table(["Percent", "n", "Plain", "Windows"], rows)
    return f"{table}\n\nWindows certifies {_share(insults['certified'])} of the insults."
