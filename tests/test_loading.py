import json

import pytest
import torch
import transformers

import proattention as pa
from proattention._loading.saved import load_any
from tests.adapters.models import close, config, output, states, tiny
from tests.evaluation import fakes

pytestmark = pytest.mark.filterwarnings("error::proattention.UndefendedWarning")
DEFENCE = pa.Config(pa.MCP([1, 2, 3, 4]), layers=[0, -1], overrides={-1: {"penalty": "l1"}})


@pytest.mark.parametrize(
    ("kind", "head"),
    [
        ("bert", "ForSequenceClassification"),
        ("albert", ""),
        ("t5", "ForSeq2SeqLM"),
        ("mpnet", ""),
        ("bloom", "ForCausalLM"),
    ],
)
def test_the_defence_survives_repeated_saves_and_plain_loading_fails(kind, head, tmp_path):
    model = pa.robustify(tiny(kind, head), DEFENCE)
    robust, cls = output(model), type(model)
    for folder in (tmp_path / "first", tmp_path / "second"):
        model.save_pretrained(folder)
        for loader in (cls, transformers.AutoModel):
            with pytest.raises(ValueError, match=r"proattention\.load"):
                loader.from_pretrained(folder)
        model = pa.load(folder)
        assert type(model) is cls
        close(output(model), robust, 1e-6)

    pa.restore(model).save_pretrained(folder)
    assert "proattention" not in (folder / "config.json").read_text()
    close(output(cls.from_pretrained(folder)), output(tiny(kind, head)), 1e-6)


def test_a_composite_model(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    sizes["num_hidden_layers"] = 1
    both = transformers.CLIPConfig(text_config=sizes, vision_config=sizes | {"image_size": 32})
    pa.robustify(transformers.CLIPModel(both), layers="vision_model").save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"proattention\.load"):
        transformers.CLIPModel.from_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"proattention\.load"):
        transformers.CLIPVisionModel.from_pretrained(tmp_path)
    assert [row.name[:6] for row in pa.status(pa.load(tmp_path)).reached] == ["vision"]
    pa.restore(pa.load(tmp_path)).save_pretrained(tmp_path / "plain")
    assert "proattention" not in (tmp_path / "plain" / "config.json").read_text()


def test_another_head_and_loading_options(tmp_path):
    model = pa.robustify(tiny("bert", "ForSequenceClassification"), "l1", layers=1)
    model.save_pretrained(tmp_path)
    base = pa.load(tmp_path, transformers.AutoModel, dtype="float64", attn_implementation="eager")
    assert (states(base), base.dtype) == (["plain", "robust"], torch.float64)
    close(output(base).float(), output(model.bert))
    assert pa.Config.load(tmp_path) == pa.status(base).config


def test_saving_the_default_pins_it_even_while_disabled(tmp_path):
    model = pa.robustify(tiny("bert"))
    with pa.disabled(model):
        model.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["proattention"]["penalty"]["name"]


def test_saving_leaves_a_shared_config_alone(tmp_path):
    shared = config("bert")
    model, sibling = transformers.BertModel(shared), transformers.BertModel(shared)
    pa.robustify(model).save_pretrained(tmp_path / "model")
    sibling.save_pretrained(tmp_path / "sibling")
    assert model.config is shared
    assert states(load_any(tmp_path / "sibling")) == ["plain"] * 2


def test_saving_a_model_of_which_a_part_was_defended_warns(tmp_path):
    model = tiny("bert")
    pa.robustify(model.encoder)
    with pytest.warns(pa.UndefendedWarning, match="will not hold the defence"):
        model.save_pretrained(tmp_path)


def test_load_never_returns_a_plain_model(tmp_path):
    with pytest.raises(ValueError, match=r"no config\.json"):
        pa.load(tmp_path)
    tiny("bert").save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="saved without a defence"):
        pa.load(tmp_path)
    with pytest.raises(ValueError, match="is a file"):
        pa.load(tmp_path / "config.json")
    with pytest.raises(ValueError, match="cannot load the model"):
        pa.load(tmp_path / "absent")


def test_a_restored_model_saves_no_defence_however_it_was_loaded(tmp_path):
    pa.robustify(tiny("bert"), "l1").save_pretrained(tmp_path / "defended")
    model = transformers.AutoModel.from_pretrained(
        tmp_path / "defended", attn_implementation="eager"
    )
    pa.restore(pa.robustify(model)).save_pretrained(tmp_path / "plain")
    assert "proattention" not in (tmp_path / "plain" / "config.json").read_text()


@pytest.mark.parametrize("defence", [pa.L1(), "repair"])
def test_the_stock_pipeline_refuses_a_defended_folder_in_one_line(defence, tmp_path):
    model, tokenizer = fakes.classifier(), fakes.tokenizer()
    classify = transformers.pipeline("text-classification", model, tokenizer=tokenizer)
    pa.robustify(classify, defence=defence).save_pretrained(tmp_path)
    for task in ("text-classification", "sentiment-analysis", "feature-extraction"):
        for options in ({}, {"attn_implementation": "eager"}):
            with pytest.raises(AttributeError, match=r"\A.*proattention\.pipeline.*\Z"):
                transformers.pipeline(task, str(tmp_path), model_kwargs=options)
    pa.restore(pa.pipeline(tmp_path)).save_pretrained(tmp_path / "plain")
    assert transformers.pipeline("text-classification", str(tmp_path / "plain"))("good film")


def test_status_says_when_a_saved_defence_was_dropped_in_loading(tmp_path):
    pa.robustify(tiny("bert"), "l1").save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="would open it WITHOUT its defence"):
        transformers.AutoModel.from_pretrained(tmp_path)
    model = transformers.AutoModel.from_pretrained(tmp_path, attn_implementation="eager")
    assert "saved with a defence" in pa.status(model).missed[0].reason
    assert states(pa.robustify(model, pa.Config.load(tmp_path), layers=0)) == ["robust", "plain"]
