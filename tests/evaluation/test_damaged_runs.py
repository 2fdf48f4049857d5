"""A folder belongs to one model, and what is damaged or edited in it gets one clear message."""

import json

import pytest
import torch

import proattention as pa
from proattention._reports.page.render import render_page
from proattention._runs.folder import (
    Checkpoint,
    adam_state,
    blaming,
    read_checkpoint,
    write_checkpoint,
)
from tests.evaluation import fakes

ROWS = fakes.reviews(20)


def evaluate(model, out, tokenizer=None, **options):
    tokenizer = tokenizer or fakes.tokenizer()
    return pa.evaluate(model, ROWS, "none", tokenizer=tokenizer, out=out, progress=False, **options)


def wide():
    model = fakes.classifier()
    model.resize_token_embeddings(3000, mean_resizing=False)
    model.get_input_embeddings().weight.data[len(fakes.tokenizer()) :] = 0
    return model


def one_weight(model):
    model.get_input_embeddings().weight.data[0, 1] += 1  # between those that a sample reads


@pytest.mark.parametrize(
    ("change", "named"),
    [(one_weight, "weights"), (lambda x: setattr(x.config, "is_decoder", True), "is_decoder")],
)
@pytest.mark.parametrize("changed", ["model", "against"])
def test_a_changed_model_does_not_resume(change, named, changed, tmp_path):
    models = {"model": wide(), "against": wide()}

    def run():
        return evaluate(models["model"], tmp_path, against=(models["against"], fakes.tokenizer()))

    run()
    assert run().to_dict()["timing"]["queries"] == 0
    change(models[changed])
    with pytest.raises(ValueError, match=f"differs in its .*{named}"):
        run()


def test_a_tokenizer_that_reads_otherwise_does_not_resume(tmp_path):
    evaluate(fakes.classifier(), tmp_path)
    cased = type(fakes.tokenizer())(vocab=fakes.tokenizer().get_vocab(), do_lower_case=False)
    with pytest.raises(ValueError, match="differs in its tokenizer"):
        evaluate(fakes.classifier(), tmp_path, cased)


def test_the_same_model_resumes_from_its_folder_and_a_killed_run_leaves_nothing(tmp_path):
    evaluate(fakes.classifier(), tmp_path / "run")
    (leftover := tmp_path / "run" / ".examples.csv.1.partial").touch()
    report = evaluate(fakes.save(fakes.classifier(), tmp_path / "model"), tmp_path / "run")
    assert (report.to_dict()["timing"]["queries"], leftover.exists()) == (0, False)


def test_damaged_files_of_an_evaluation_are_named(tmp_path):
    report = evaluate(fakes.classifier(), tmp_path)
    (tmp_path / "examples.jsonl").write_text('{"index": 0}\n{"ind')
    with pytest.raises(ValueError, match=r"examples\.jsonl is missing or damaged"):
        list(report.examples())
    with pytest.raises(ValueError, match=r"examples\.jsonl is damaged"):
        evaluate(fakes.classifier(), tmp_path)
    (tmp_path / "report.json").write_text('{"format": 1}')
    with pytest.raises(ValueError, match=r"report\.json is damaged"):
        pa.Report.load(tmp_path)


def test_tuning_again_keeps_an_edit_and_names_a_damaged_choice(tmp_path):
    def tune():
        return pa.tune(
            fakes.classifier(), ROWS, "typos", tokenizer=fakes.tokenizer(), descent_steps=1,
            report=False, out=tmp_path, progress=False,
        )  # fmt: skip

    assert tune() == tune()
    (edited := pa.Config("l1", steps=2)).save(tmp_path)
    with pytest.raises(ValueError, match="was edited"):
        tune()
    assert pa.Config.load(tmp_path) == edited
    (tmp_path / "tuning" / "choice.json").write_text(json.dumps({"format": 1}))
    with pytest.raises(ValueError, match=r"choice\.json is damaged"):
        tune()


def test_a_trained_model_that_is_gone_is_not_said_to_be_there(tmp_path):
    def train():
        options = {"tokenizer": fakes.tokenizer(), "epochs": 1, "progress": False}
        return pa.train(fakes.classifier(), ROWS, out=tmp_path, **options)

    assert train() == train()
    weights = tmp_path / "model.safetensors"
    for spoil in (lambda: weights.write_bytes(weights.read_bytes()[:-9]), weights.unlink):
        spoil()
        with pytest.raises(ValueError, match=r"model\.safetensors is now missing or damaged"):
            train()


def test_numbers_too_large_for_the_machine_are_no_crash(tmp_path):
    assert evaluate(fakes.classifier(), None, batch_size=10**30).accuracy("clean") == 1
    with pytest.raises(ValueError, match="no column"):
        evaluate(fakes.classifier(), None, label_column="9" * 5000)
    with pytest.raises(ValueError, match="mix_alpha"):
        pa.train(
            fakes.classifier(), ROWS, out=tmp_path, tokenizer=fakes.tokenizer(), method="mixada",
            mix_alpha=1e-300,
        )  # fmt: skip


def edit(path, change):
    """Change the JSON of a file, or of its first line."""
    first, *rest = path.read_text().splitlines() if path.suffix == ".jsonl" else [path.read_text()]
    change(stored := json.loads(first))
    path.write_text("\n".join([json.dumps(stored), *rest, ""]))


def test_a_damaged_part_of_a_report_or_a_record_is_named(tmp_path):
    evaluate(fakes.classifier(), tmp_path)
    written = (tmp_path / "report.json").read_bytes()
    edit(tmp_path / "examples.jsonl", lambda record: record.pop("row"))
    with pytest.raises(ValueError, match=r"examples\.jsonl is damaged"):
        evaluate(fakes.classifier(), tmp_path)
    assert (tmp_path / "report.json").read_bytes() == written
    edit(tmp_path / "report.json", lambda report: report["results"][0].update(accuracy="high"))
    with pytest.raises(ValueError, match=r"report\.json is damaged"):
        pa.Report.load(tmp_path)


def test_a_record_with_a_negative_index_does_not_stand_for_the_last(tmp_path):
    before = list(evaluate(fakes.classifier(), tmp_path).examples())
    lines = [*before[:-1], before[0] | {"index": -1}]
    (tmp_path / "examples.jsonl").write_text("".join(json.dumps(x) + "\n" for x in lines))
    assert list(evaluate(fakes.classifier(), tmp_path).examples()) == before


def test_a_checkpoint_whose_numbers_changed_is_refused(tmp_path):
    tensors = {"weight": torch.ones(3, 99, dtype=torch.bfloat16), "step": torch.tensor(1.0)}
    tensors |= {"sliced": torch.ones(1, 5)[:, 0], "empty": torch.ones(0, 3)[:, 0]}
    write_checkpoint(path := tmp_path / "state", Checkpoint({"step": 1}, tensors))
    assert read_checkpoint(path).position == {"step": 1}
    path.write_bytes(path.read_bytes().replace(b"\x80\x3f" * 9, bytes(18), 1))
    with pytest.raises(ValueError, match="state is damaged"):
        read_checkpoint(path)


@pytest.mark.parametrize(("is_resumed", "raised"), [(True, ValueError), (False, RuntimeError)])
def test_a_missing_part_is_blamed_on_the_file_only_in_a_resumed_run(is_resumed, raised, tmp_path):
    with pytest.raises(raised), blaming(tmp_path, is_resumed):
        list(next(iter(parts)) for parts in [()])  # noqa: C400 (it is a generator's error)


def test_a_moment_of_another_type_and_a_page_without_its_parts_are_damage(tmp_path):
    stored = dict.fromkeys(("exp_avg", "exp_avg_sq", "step"), torch.ones(1, dtype=torch.bool))
    for use in (
        lambda: adam_state(stored, torch.ones(1)),
        lambda: render_page("page.html", "proattention._reports.page"),
    ):
        with pytest.raises(ValueError, match="damaged"), blaming(tmp_path):
            use()
