"""Each target damages one input and gives it to the product, in the unpacked released archive."""

import io
import json
import shutil
import zipfile
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from random import Random

import numpy as np
import scipy.sparse
from PIL import Image

import proattention as pa
from proattention._data import match_labels, read_examples
from proattention._data.attacked import attacked_texts
from proattention._data.examples import open_table
from proattention._data.graphs import read_graph
from proattention._data.images import read_images
from proattention._data.images.pixels import Unreadable, bits_used, open_image
from proattention._data.label_sets import has_label_sets, read_label_sets
from proattention._data.passages import has_passages, read_passages
from proattention._data.questions import has_questions, read_questions
from proattention._data.tagged import read_tagged
from proattention._runs.options import OPTIONS
from proattention._tasks.jailbreak.behaviours import read_behaviours, read_suffixes
from proattention._tasks.quality.data import read_requests
from proattention.attacks.text._boundaries import word_spans
from proattention.attacks.text._vectors import WordVectors
from proattention.cli import main
from proattention.defences._registry import DEFENCES, build_defence, read_stack, stack_from_json
from proattention.training import Result
from tests.data.forms import FLAGS, FORMS, MOODS, RECORDS, TAGS
from tests.data.samples import write_planetoid
from tests.evaluation.heads import samples as heads
from tests.fuzz.damage import WORDS, any_value, changed_bytes, changed_file, changed_value
from tests.released import runs

WORK = Path("input")  # emptied before each input


def _attacked(path):
    table = open_table(path)
    table.attacked = [table.find("attacked")]
    return attacked_texts(table, {row.number: (row.cells[0],) for row in table.rows})


def _sets(path):
    has_label_sets(table := open_table(path), FLAGS, (), None)
    return read_label_sets(table, FLAGS, (), None, {})


def _passages(path):
    has_passages(table := open_table(path), (), None)
    return read_passages(table, (), None, 0)


def _questions(path):
    has_questions(table := open_table(path))
    return read_questions(table, (), None)


def _tagged(path):
    return read_tagged(open_table(path), TAGS, (), None, {}, word_spans)


READERS = {
    "classes": lambda path: match_labels(read_examples(path), dict(enumerate(MOODS))),
    "pairs": read_examples, "attacked": _attacked, "flags": _sets, "sets": _sets, "tags": _tagged,
    "entities": _tagged, "passages": _passages, "questions": _questions, "images": read_images,
    "prompts": lambda path: (read_behaviours(path, {}), read_requests(path)),
}  # fmt: skip
HEADS = {
    "scores": {"num_labels": 1, "problem_type": "regression"},
    "flags": {"id2label": dict(enumerate(FLAGS)), "problem_type": "multi_label_classification"},
    "entities": {"head": "TokenClassification", "id2label": dict(enumerate(TAGS))},
    "answers": {"head": "QuestionAnswering"},
    "passages": {"num_labels": 1},
    "classes": {"id2label": dict(enumerate(MOODS))},
}
PLAIN_TEXTS = {
    "tags": b"-DOCSTART- O\n\na DT O\nfine JJ B-ART\nfilm NN I-ART\n\nno DT O\nplot NN B-ART\n",
    "classes": b"__label__positive a fine film\n__label__negative no plot\n" * 3,
    "answers": b'{"data": [{"paragraphs": [{"context": "a fine film", "qas": [{"question": "How?", '
    b'"answers": [{"text": "fine", "answer_start": 2}]}]}]}]}',
    "edges": b"# a graph\n" + b"".join(b"n%d n%d\n" % (i, i + 1) for i in range(8)),
}


def _saved(data, name):
    (WORK / name).write_bytes(data)
    return WORK / name


def _table(kind, rng):
    """A file of this kind of records, damaged before or after it is written."""
    name, records = rng.choice(list(FORMS)), RECORDS[kind]
    if kind in PLAIN_TEXTS and rng.random() < 0.2:
        return _saved(changed_file(PLAIN_TEXTS[kind], rng), f"{kind}.txt")
    if rng.random() < 0.5:
        for _ in range(rng.choice((1, 1, 3))):
            records = changed_value(records, rng)
        with suppress(Exception):  # the form cannot hold them
            return _saved(FORMS[name](records), f"{kind}-{name}")
    return _saved(changed_file(_written(name, kind), rng), f"{kind}-{name}")


@cache
def _written(name, kind):
    return FORMS[name](RECORDS[kind])


def tables(rng):
    kind = rng.choice(list(READERS))
    return partial(READERS[kind], _table(kind, rng))


@cache
def _head(kind):
    return heads.model(**HEADS[kind])


def heads_data(rng):
    kind = rng.choice(list(HEADS))
    if rng.random() < 0.6:
        return partial(heads.evaluate, _head(kind), _table(kind, rng))
    name = rng.choice(("label_map", "threshold", "classes", "label_column", "text_columns"))
    return partial(heads.evaluate, _head(kind), RECORDS[kind], **{name: _text(rng)})


def _text(rng):
    named = [*MOODS, *FLAGS, *TAGS, "text", "label", "1", "2"]
    parts = [rng.choice(rng.choice((WORDS, named))) for _ in range(rng.choice((1, 1, 2, 4)))]
    return "".join(x + rng.choice("=,+") for x in parts[:-1]) + parts[-1]


def graphs(rng):
    if (form := rng.random()) < 0.5:
        damaged, whole = rng.sample(("nodes", "edges"), 2)
        _saved(_written("commas.csv", whole), f"{whole}.csv")
        return partial(read_graph, _table(damaged, rng))
    if form < 0.6:
        write_planetoid(raw := WORK / "Cora/raw")
        _damage(rng.choice(sorted(raw.iterdir())), rng)
        return partial(read_graph, f"planetoid:{raw.parent}")
    arrays = {"x": np.eye(6), "y": np.arange(6) % 2, "test_mask": np.arange(6) > 2}
    adjacency = scipy.sparse.csr_matrix(np.eye(6, k=1))
    parts = {f"adj_{x}": getattr(adjacency, x) for x in ("data", "indices", "indptr", "shape")}
    arrays |= rng.choice((parts, {"edge_index": np.stack(adjacency.nonzero())}))
    if form < 0.8:
        name = rng.choice(list(arrays))
        kind = rng.choice((None, None, bool, float, complex, "U3", "S3", "M8[s]", "u8", "i1"))
        with suppress(Exception):  # no array can hold it
            arrays[name] = np.array(changed_value(np.array(arrays[name]).tolist(), rng), kind)
    np.savez(path := WORK / "graph.npz", **arrays)
    return partial(read_graph, path if form < 0.8 else _damage(path, rng))


def pictures(rng):
    form, mode = rng.choice(
        [("PNG", mode) for mode in ("RGB", "P", "RGBA", "I;16")]
        + [("TIFF", mode) for mode in ("RGB", "F", "I;16", "CMYK")]
        + [(form, "RGB") for form in ("JPEG", "WEBP", "BMP", "GIF", "PPM")]
    )
    (exif := Image.Exif())[0x0112] = 6  # turned on its side
    Image.new(mode, (9, 7), 1).save(saved := io.BytesIO(), form, exif=exif)
    path = _saved(changed_bytes(saved.getvalue(), rng), "picture")

    def read():
        with suppress(Unreadable):  # the image is left out, with the reason
            return bits_used(path), open_image(path, 3)

    return read


def word_lists(rng):
    readers = (
        lambda path: pa.Repair(words=path, lexicon="none").read("a flim"),
        lambda path: pa.Repair(thesaurus=path, synonym=0.5),
        lambda path: WordVectors(path).neighbours("film"),
        read_suffixes,
        lambda path: read_examples(_saved(b"a fine film,0\nno plot,1\n", "rows.csv")),
    )
    path = _saved(lines := "film 0.1 2 movie\ncafé 1 0 2\n".encode(), "classes.txt")
    if (read := rng.choice(readers)) is readers[2]:
        lines = lines.replace(b"movie", b"3")
        with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(zipfile.ZipInfo("vectors.txt"), lines)
        path.write_bytes(rng.choice((lines, packed.getvalue())))
    return partial(read, _damage(path, rng))


def _damage(path, rng):
    path.write_bytes(changed_file(path.read_bytes(), rng))
    return path


REPAIR = pa.Repair(synonym=0.5, words=["fylm"], thesaurus={"film": ["movie"]})
STACK = [
    REPAIR, pa.Windows(flag="positive"), pa.Consensus(span=2), pa.Consensus(patch=4), pa.Isolate(),
    *map(build_defence, DEFENCES.keys() - {"repair", "windows", "consensus", "isolate"}),
]  # fmt: skip
STACK.sort(key=repr)


def settings(rng):
    if (form := rng.random()) < 0.4:
        chosen = rng.choice((runs.SOME_LAYERS, REPAIR))
        chosen.save(path := WORK / "settings.json")
        return partial(type(chosen).load, _damage(path, rng))
    stored = rng.choice(STACK).to_dict()
    if form < 0.7:
        return partial(_described, stack_from_json, [changed_value(stored, rng)])
    key = rng.choice([*stored, "gamma", "penalty", "steps", "layers", "config"])
    value = rng.choice((rng.choice(WORDS), json.dumps(any_value(rng))))
    return partial(_described, read_stack, f"{stored['name']}:{key}={value}")


def _described(read, given):
    return [(each.to_dict(), each.covers, each.does_not_cover) for each in read(given)]


@cache
def _defended(number):
    import transformers

    stack = ([REPAIR, pa.MCP()], [pa.Windows(flag="positive")], [pa.Consensus(span=2)])[number]
    classify = pa.robustify(transformers.pipeline("text-classification", "bert"), defence=stack)
    classify.save_pretrained(folder := f"stack-{number}")
    return folder


def saved_models(rng):
    """Only our own entries are damaged. The others are for transformers to read."""
    source = rng.choice(("defended", "recorded/train-freelb", *map(_defended, range(3))))
    path = Path(shutil.copytree(source, WORK / "model"), "config.json")
    config = json.loads(path.read_bytes())
    key = rng.choice([key for key in config if key.startswith("proattention")])
    path.write_text(json.dumps(config | {key: changed_value(config[key], rng)}))
    return lambda: pa.pipeline(path.parent)("the film was graet but slow")


def reports(rng):
    name = rng.choice([*runs.EVALUATIONS, *runs.TUNINGS, *runs.TRAININGS, *NEWER])
    file = "training.json" if name in runs.TRAININGS else "report.json"
    _saved(changed_file((_finished(name) / file).read_bytes(), rng), file)

    def read():
        if name in runs.TRAININGS:
            return str(result := Result.load(WORK)), result.accuracy
        shown = str(report := pa.Report.load(WORK)), report.findings
        return shown, report.accuracy("worst"), report.misses(fail_under=0.5, require="helps")

    return read


def _newer(defence):
    return partial(runs.evaluate, "bert", "reviews.jsonl", "typos", defence=defence, limit=3)


NEWER = {name: _newer(name) for name in ("repair", "windows:flag=positive", "consensus:span=2")}
RESUMED = {name: runs.EVALUATIONS[name] for name in runs.STOPPED_EVALUATIONS} | NEWER
RESUMED |= runs.TUNINGS | {name: runs.TRAININGS[name] for name in ("train-images", "train-freelb")}


@cache
def _finished(name):
    if name in NEWER:
        NEWER[name](out=runs.RECORDED / name)
    return runs.RECORDED / name


def run_folders(rng):
    name = rng.choice(list(RESUMED))
    is_stopped = (runs.STOPPED / name).exists() and rng.random() < 0.3
    out = shutil.copytree(runs.STOPPED / name if is_stopped else _finished(name), WORK / "run")
    read = ("*.jsonl", "*.safetensors", "run.json", "models.json", "choice.json", "training.json")
    _damage(rng.choice(sorted(path for pattern in read for path in out.rglob(pattern))), rng)
    return lambda: str(RESUMED[name](out=out))


COMMANDS = [
    "evaluate bert reviews.jsonl --limit 2 --attack typos --max-queries 5",
    "evaluate bert reviews.jsonl --limit 2 --attack deepwordbug --max-queries 5 --penalty mcp",
    "evaluate vit photos --limit 2 --attack-steps 1",
    "evaluate gat graph.npz --attack random --attack-steps 1 --splits 1",
    "evaluate gpt behaviours.csv --attack replay --suffixes suffixes.txt --max-new-tokens 2 "
    "--quality-text passage.txt --quality-requests requests.txt",
    "tune bert reviews.jsonl --limit 20 --descent-steps 1 --max-queries 5 --no-report",
    "train bert reviews.jsonl --epochs 1 --limit 8 --method freelb",
    "explain bert film --attacked flim",
]
# A large value of these asks for a long run, and the others name another machine.
LEFT_OUT = ("steps", "epochs", "restarts", "splits", "new_tokens", "_url", "ray")


def flags(rng):
    from typer.main import get_command

    from proattention.cli import _app

    words = [*rng.choice(COMMANDS).split(), "--out", str(WORK / "out")]
    known = get_command(_app).commands[words[0]].params
    chosen = rng.choice(
        [x for x in known if x.name in OPTIONS.keys() - {"out"} and not x.name.endswith(LEFT_OUT)]
    )
    numeric = OPTIONS[chosen.name].type in (int, float) and rng.random() < 0.9
    value = rng.choice(WORDS[2:16]) if numeric else _text(rng)
    return partial(main, [*words, f"{chosen.opts[0]}={value}"])


TARGETS = {
    each.__name__: each
    for each in (
        tables, heads_data, graphs, pictures, word_lists, settings, saved_models, reports,
        run_folders, flags,
    )
}  # fmt: skip


def one_input(target, number):
    """The call that gives it to the product. The same number makes the same damage."""
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir()
    return TARGETS[target](Random(f"{target} {number}"))
