"""Real pretrained models."""

import pytest
import torch
import transformers

import proattention as pa
from benchmarks.architectures.check import check
from tests.adapters.models import close, differs
from tests.test_docs import fragment_in

SENTENCES = ["A quiet, patient film that earns its ending.", "Dull."]
slow, hub = pytest.mark.slow, pytest.mark.hub
CHECKPOINTS = [
    pytest.param("distilbert/distilbert-base-uncased-finetuned-sst-2-english", marks=hub),
    pytest.param("google-bert/bert-base-uncased", marks=slow),
    pytest.param("FacebookAI/roberta-base", marks=slow),
    pytest.param("albert/albert-base-v2", marks=slow),
    pytest.param("facebook/bart-large-mnli", marks=slow),
    pytest.param("google/flan-t5-small", marks=hub),
    pytest.param("openai-community/gpt2", marks=slow),
    pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", marks=hub),
    pytest.param("google/vit-base-patch16-224", marks=hub),
    pytest.param("facebook/dinov2-small", marks=slow),
    pytest.param("openai/whisper-tiny", marks=slow),
    pytest.param("sentence-transformers/all-mpnet-base-v2", marks=slow),
]


def inputs_for(name, model):
    if model.main_input_name == "pixel_values":
        return {"pixel_values": torch.randn(1, 3, 224, 224)}
    if model.main_input_name == "input_features":
        start = torch.tensor([[50258, 50259, 50359, 50363]])
        return {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": start}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = dict(tokenizer(SENTENCES, padding=True, return_tensors="pt"))
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"]
    return inputs


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoint(name):
    model = transformers.AutoModel.from_pretrained(name, dtype="float32")
    result = check(model, inputs_for(name, model))
    assert (result["outcome"], result["ran"]) == ("pass", result["layers"])


@hub
def test_the_default_lets_a_chat_model_answer_in_its_stored_precision():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    chat = transformers.pipeline("text-generation", name)
    pa.robustify(chat.model)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    answer = chat(question, max_new_tokens=10, do_sample=False)[0]["generated_text"][-1]
    assert "Paris" in answer["content"]
    assert all(row.backend for row in pa.status(chat.model))


@pytest.mark.parametrize(
    "name",
    [pytest.param("all-MiniLM-L6-v2", marks=hub), pytest.param("all-mpnet-base-v2", marks=slow)],
)
def test_sentence_transformers(name, tmp_path):
    open_model = pytest.importorskip("sentence_transformers").SentenceTransformer

    def embed(model):
        return model.encode(SENTENCES, convert_to_tensor=True)

    model = open_model(f"sentence-transformers/{name}")
    plain, robust = embed(model), embed(pa.robustify(model, "l1", layers=range(3)))
    assert differs(robust, plain)
    model.save(str(tmp_path), create_model_card=False)
    with pytest.raises(ValueError, match=r"proattention\.load"):
        open_model(str(tmp_path))
    manual = {"pa": pa, "SentenceTransformer": open_model}
    exec(fragment_in("guides/deployment.md").replace('"defended"', repr(str(tmp_path))), manual)
    close(embed(manual["model"]), robust)
    assert torch.equal(embed(pa.restore(model)), plain)
