"""Every table runs, and the docs show what the stored results say."""

import re

import pytest

import proattention as pa
from benchmarks.paper import frame, show
from benchmarks.paper.__main__ import main
from benchmarks.paper.comparison import PLAIN, check_it_learnt
from benchmarks.paper.text_models import entailment_model, opened


@pytest.mark.parametrize("table", frame.TABLES)
def test_the_docs_show_the_stored_results(table):
    blocks = frame.table_named(table).render(frame.stored(table))
    for path, text in show.pages(blocks).items():
        # A figure's ids are hashes that differ between versions of NumPy.
        stored, new = (
            re.sub(r"\b[mp][0-9a-f]{10}\b", "", x) for x in (path.read_text("utf-8"), text)
        )
        assert stored == new, "run `python -m benchmarks.paper docs`"


def test_a_model_with_one_answer_gets_no_figures():
    yes, no = ({"clean": {PLAIN: {"prediction": answer}}} for answer in ("yes", "no"))
    check_it_learnt([yes, no])
    with pytest.raises(ValueError, match="one answer"):
        check_it_learnt([yes, yes])


@pytest.mark.slow
@pytest.mark.parametrize("table", frame.TABLES)
def test_every_cell_runs_at_the_tiny_size(table, tmp_path):
    main(["run", table, "--size", "tiny", "--work", str(tmp_path)])
    results = frame.load(frame.results_folder(table, "tiny", tmp_path))
    assert set(results) == {cell.name for cell in frame.table_named(table).cells("tiny")}
    assert str(tmp_path) not in str(results)


@pytest.mark.slow
def test_bert_follows_the_authors_protocol(tmp_path):
    main(["run", "ag-news", "bert", "--size", "tiny", "--work", str(tmp_path)])
    setup = frame.load(frame.results_folder("ag-news", "tiny", tmp_path))["bert"]["setup"]
    assert (setup["max_length"], setup["products"]) == (64, "float32")


def test_the_entailment_model_is_not_rewritten(tmp_path):
    job = frame.Job("tiny", tmp_path, tmp_path, tmp_path)
    model, _ = opened(job, entailment_model(job))
    for module in model.modules():
        assert "forward" not in vars(module)
        assert not module._forward_pre_hooks


def test_neutral_and_contradiction_are_one_answer_on_rte(tmp_path):
    main(["run", "other-tasks", "rte-nli-minilm", "--size", "tiny", "--work", str(tmp_path)])
    report = pa.Report.load(tmp_path / "tiny" / "other-tasks" / "rte-nli-minilm" / "run")
    assert report.settings["labels"] == ["entailment", "neutral+contradiction"]
