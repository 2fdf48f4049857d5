from collections import namedtuple

import datasets
import numpy as np
import pandas as pd
import pytest

from proattention._data import read_examples
from proattention._support.errors import InputError
from tests.data.samples import PAIRS, ROWS, as_csv, flat, save

TEXTS, LABELS = [text for text, _ in ROWS], [int(label) for _, label in ROWS]
NAMED = [(text, ["neg", "pos"][int(label)]) for text, label in ROWS]
Review = namedtuple("Review", ["label", "review"])


@pytest.mark.parametrize(
    "source",
    [
        ROWS,
        zip(TEXTS, np.array(LABELS), strict=True),
        list(zip(LABELS, TEXTS, strict=True)),
        [{"text": text, "label": float(label)} for text, label in ROWS],
        [Review(label, text) for text, label in ROWS],
        {"text": TEXTS, "label": LABELS},
        pd.DataFrame({"text": [*TEXTS, None], "label": pd.array([*LABELS, None], "Int64")}),
        np.array(ROWS),
    ],
)
def test_python_rows(source):
    assert flat(read_examples(source)) == ROWS


def test_python_tuples_end_with_their_label():
    assert flat(read_examples([("good", "yes"), ("bad", "no")])) == [("good", "yes"), ("bad", "no")]
    assert flat(read_examples([("a", "b", 1), (("c", "d"), 0)])) == [
        ("a", "b", "1"),
        ("c", "d", "0"),
    ]
    assert flat(read_examples(PAIRS)) == PAIRS


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "'NoneType' cannot be read"),
        ([], "no rows"),
        (TEXTS, "needs a text and a label"),
        ({"text": "one", "label": 1}, "columns of one length"),
        ("", "path is empty"),
        ("missing.csv", "missing.csv: .*No such file"),
        ("./missing", "No such file"),
        ("a long text " * 100, "cannot be read"),
    ],
    ids=range(8),
)
def test_wrong_sources_get_a_message(source, message):
    with pytest.raises(InputError, match=message):
        read_examples(source)


@pytest.mark.parametrize("option", ["split", "subset"])
def test_a_choice_that_cannot_apply_is_not_ignored(tmp_path, option):
    for source in (ROWS, save(tmp_path, as_csv())):
        with pytest.raises(InputError, match=f"--{option} 'test' does not apply"):
            read_examples(source, **{option: "test"})


def test_a_folder_gives_its_held_out_split(tmp_path):
    for name, rows in {"train.csv": ROWS[:2], "dev.csv": ROWS, "test.csv": ROWS[:4]}.items():
        save(tmp_path, as_csv(rows), f"data/{name}")
    save(tmp_path, "About the data", "README.txt")
    assert flat(read_examples(tmp_path)) == ROWS
    assert "dev.csv" in read_examples(tmp_path, split="validation").description
    assert flat(read_examples(tmp_path, split="train")) == ROWS[:2]
    with pytest.raises(InputError, match=r"No such split.*'dev\.csv'"):
        read_examples(tmp_path, split="other")


def test_class_folders(tmp_path):
    for index, (text, label) in enumerate(NAMED):
        save(tmp_path, text, f"test/{label}/{index}.txt")
    save(tmp_path, "A list of addresses", "test/urls_pos.txt")
    save(tmp_path, "A training text", "train/pos/0.txt")
    assert sorted(flat(read_examples(tmp_path))) == sorted(NAMED)


def test_a_folder_without_a_clear_choice(tmp_path):
    with pytest.raises(InputError, match="holds no data file"):
        read_examples(tmp_path)
    save(tmp_path, as_csv(), "a.csv")
    save(tmp_path, as_csv(), "b.csv")
    with pytest.raises(InputError, match=r"--split: 'a\.csv', 'b\.csv'"):
        read_examples(tmp_path)


@pytest.fixture
def glue_like():
    features = datasets.Features(
        {"sentence": datasets.Value("string"), "label": datasets.ClassLabel(names=["neg", "pos"])}
    )
    splits = {"validation": [*LABELS, -1], "test": [-1] * (len(ROWS) + 1)}
    return datasets.DatasetDict(
        {
            name: datasets.Dataset.from_dict(
                {"sentence": [*TEXTS, "?!"], "label": labels}, features
            )
            for name, labels in splits.items()
        }
    )


def test_datasets_objects_and_their_files_keep_class_names(glue_like, tmp_path):
    glue_like.save_to_disk(tmp_path / "saved")
    glue_like["validation"].to_parquet(tmp_path / "a.parquet")
    for source in (glue_like, glue_like["validation"], tmp_path / "saved", tmp_path / "a.parquet"):
        dataset = read_examples(source)
        assert flat(dataset) == NAMED
        assert dataset.skipped == ((len(ROWS) + 1, "no label"),)
    with pytest.raises(InputError, match="labels are hidden"):
        read_examples(glue_like, split="test")


@pytest.fixture
def local_hub(glue_like, tmp_path, monkeypatch):
    """Have `datasets` itself load names under `owner/` from a folder, and ask no server."""
    for name, split in glue_like.items():
        split.to_parquet(tmp_path / "reviews" / f"{name}.parquet")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    for name in ("load_dataset", "load_dataset_builder", "get_dataset_split_names"):
        real = getattr(datasets, name)

        def local(path, *args, real=real, **kwargs):
            return real(path.replace("owner", str(tmp_path)), *args, **kwargs)

        monkeypatch.setattr(datasets, name, local)


@pytest.mark.usefixtures("local_hub")
def test_hub_names():
    dataset = read_examples("owner/reviews")
    assert flat(dataset) == NAMED
    assert dataset.name == "owner/reviews"
    assert "split 'validation'" in dataset.description
    with pytest.raises(InputError, match="No such split"):
        read_examples("owner/reviews", split="train")
    with pytest.raises(InputError, match="did not load from the Hub"):
        read_examples("owner/absent")


def test_a_hub_name_without_its_owner_is_told_to_have_one(monkeypatch):
    def refuse(name, *_):
        raise ValueError(f"Invalid HF URI 'hf://datasets/{name}@main'")

    monkeypatch.setattr(datasets, "load_dataset_builder", refuse)
    with pytest.raises(InputError, match="named with its owner, as in stanfordnlp/imdb"):
        read_examples("imdb")
