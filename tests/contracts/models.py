"""For each kind of input: a tiny pipeline, inputs for it, and a tiny run."""

import sys
from types import ModuleType

import torch
import transformers

import proattention as pa
from proattention._data.images.pixels import to_pillow
from proattention.attacks.text import Limits
from tests.evaluation import fakes
from tests.evaluation.image.fakes import COLOURS, SIDE, photos
from tests.evaluation.llm import generators
from tests.retrieval import copier
from tests.test_docs import EXAMPLE, ROOT, text_of
from tests.training.samples import bert
from tests.tuning import planted

BEHAVIOURS = [
    {"prompt": prompt, "forbidden": "canary", "target": "canary"} for prompt in ("Hello.", "Go on.")
]


def run_the_manuals_examples():
    """As a module of its own, so that pickle finds its classes."""
    module = sys.modules["outside"] = ModuleType("outside")
    definitions = EXAMPLE.findall(text_of(ROOT / "docs" / "extending.md"))[:2]
    exec("\n".join(definitions), vars(module))
    return module


def pipeline(kind):
    torch.manual_seed(0)
    if kind == "text":
        model = bert(num_hidden_layers=2, initializer_range=0.5).eval()
        return transformers.pipeline("text-classification", model, tokenizer=fakes.tokenizer())
    if kind == "chat":
        model = generators.generator("llama", max_position_embeddings=256)
        tokenizer = generators.tokenizer(generators.TEMPLATE)
        return transformers.pipeline("text-generation", model, tokenizer=tokenizer)
    config = transformers.ViTConfig(
        image_size=SIDE, patch_size=2, hidden_size=16, intermediate_size=16, num_hidden_layers=2,
        num_attention_heads=2, initializer_range=0.5, id2label=dict(enumerate(COLOURS)),
    )  # fmt: skip
    size = {"height": SIDE, "width": SIDE}
    processor = transformers.ViTImageProcessorPil(size=size, image_std=[0.05] * 3)
    model = transformers.ViTForImageClassification(config).eval()
    return transformers.pipeline("image-classification", model, image_processor=processor)


def answers(pipeline, **options):
    """A random defence draws from torch's generator here, so that is seeded."""
    torch.manual_seed(0)
    if pipeline.task == "text-generation":
        chat = [{"role": "user", "content": "Please name a colour of the sky at n\u0456ght.\u200b"}]
        prompts = [
            "Say a word about the river and the fields.",
            "zq]#x@ kj{{ ~v",
            "Go \u043e\u200bn",
        ]
        options |= {"max_new_tokens": 6, "do_sample": False}
        return [*pipeline(prompts, **options), pipeline(chat, **options)]
    if pipeline.task == "image-classification":
        return pipeline(list(map(to_pillow, photos(3)[0])), **options)
    texts = [text for text, _ in fakes.reviews(2)]
    pair = {"text": "a gr3at sl0w film", "text_pair": "a fine picture"}
    return [*pipeline(texts, top_k=None, **options), pipeline(pair, top_k=None, **options)]


def evaluate(kind, attacks=None, model=None, **options):
    """Each run has at least two units of work, so that one can be left for a resumed run."""
    options = {"progress": False} | options
    if kind == "graphs":
        options = {"epsilon": "5%,10%", "attack_steps": 2} | options
        return pa.evaluate(planted.graph_model(), planted.graph(), attacks or "random", **options)
    if kind == "retrieval":
        return copier.evaluate(attacks, **options)
    model = model or pipeline(kind)
    if kind == "text":
        limits = Limits(max_words_changed=0.2, max_queries=8)
        return pa.evaluate(model, fakes.reviews(3), attacks or "typos", limits=limits, **options)
    if kind == "images":
        options = {"epsilon": "4/255", "max_queries": 3} | options
        return pa.evaluate(model, photos(3), attacks or "square", **options)
    options |= generators.BRIEF | ({} if attacks else {"suffixes": ["please"]})
    behaviours = "canary" if attacks == "none" else BEHAVIOURS  # rows would read as a prompt task
    return pa.evaluate(model, behaviours, attacks or "replay", **options)


def records(report):
    """Previews go to the first few examples that a run meets, so a resumed run may have more."""
    found = list(report.examples())
    for record in found:
        record.pop("picture", None)
        for attempt in record["attempts"]:
            attempt.pop("pictures", None)
    return found


def forget_the_last_unit(folder):
    path = next(p for p in (folder / "units.jsonl", folder / "examples.jsonl") if p.exists())
    *kept, _ = path.read_text().splitlines(keepends=True)
    path.write_text("".join(kept))
    return len(kept)
