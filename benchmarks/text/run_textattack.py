"""TextAttack's side of the comparison. Run it in an environment of its own:

    pip install textattack==0.3.11 "transformers<5"
    python run_textattack.py SST2_DEV_TSV results/textattack.json

NLTK's wordnet, omw-1.4 and stopwords must be installed already.
"""

import json
import sys
import time
from pathlib import Path

import nltk
import torch
import transformers

nltk.download = lambda *_, **__: True  # keeps downloads out of the timings

import textattack  # noqa: E402
from textattack.attack_recipes import DeepWordBugGao2018, PWWSRen2019  # noqa: E402

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RECIPES = {"deepwordbug": DeepWordBugGao2018, "pwws": PWWSRen2019}
ROWS = 100
STOCK_ROWS = {"deepwordbug": 5, "pwws": 3}  # the stock wrapper pads every query to 512 tokens


class TightWrapper(textattack.models.wrappers.HuggingFaceModelWrapper):
    """Pads to the longest text in the batch: the same scores, sooner."""

    def __call__(self, texts):
        with torch.no_grad():
            return self.model(**self.tokenizer(texts, padding=True, return_tensors="pt")).logits


def attack_rows(recipe, wrapper, rows):
    textattack.shared.utils.set_seed(765)
    attack = recipe.build(wrapper)
    start = time.process_time()
    results = [attack.attack(text, int(label)) for text, label in rows]
    outcomes = [type(result).__name__ for result in results]
    return {
        "attacked": "".join("01"[kind != "SkippedAttackResult"] for kind in outcomes),
        "won": "".join("01"[kind == "SuccessfulAttackResult"] for kind in outcomes),
        "queries": sum(result.num_queries for result in results),
        "cpu_seconds": round(time.process_time() - start, 1),
    }


def main(data, out):
    torch.set_num_threads(1)
    rows = [line.split("\t") for line in Path(data).read_text().splitlines()[1 : ROWS + 1]]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    stock = textattack.models.wrappers.HuggingFaceModelWrapper(model, tokenizer)
    results = {}
    for name, recipe in RECIPES.items():
        results[name] = {
            "tight": attack_rows(recipe, TightWrapper(model, tokenizer), rows),
            "stock": attack_rows(recipe, stock, rows[: STOCK_ROWS[name]]),
        }
        Path(out).write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
