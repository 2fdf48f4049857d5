"""TextAttack's side of the comparison, which against_textattack.py starts. It needs an environment
of its own, with NLTK's wordnet, omw-1.4 and stopwords:

    pip install textattack==0.3.11 "transformers<5"

Each line of its input has a recipe's name and some rows. It answers with a line of results.
"""

import functools
import json
import sys
import time

import nltk
import torch
import transformers

nltk.download = lambda *_, **__: True  # keeps downloads out of the timings

import textattack  # noqa: E402
from textattack.attack_recipes import DeepWordBugGao2018, PWWSRen2019  # noqa: E402

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RECIPES = {"deepwordbug": DeepWordBugGao2018, "pwws": PWWSRen2019}


class TightWrapper(textattack.models.wrappers.HuggingFaceModelWrapper):
    """Pads to the longest text in the batch, and not to 512 tokens: the same scores, sooner."""

    def __call__(self, texts):
        with torch.no_grad():
            return self.model(**self.tokenizer(texts, padding=True, return_tensors="pt")).logits


@functools.cache
def built(name):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL)
    wrapper = TightWrapper(model, transformers.AutoTokenizer.from_pretrained(MODEL))
    attack = RECIPES[name].build(wrapper)
    attack.attack("a lovely film", 1)  # which loads its dictionaries
    textattack.shared.utils.set_seed(765)
    return attack


def attack_rows(name, rows):
    attack = built(name)
    start = time.process_time()
    results = [attack.attack(text, int(label)) for text, label in rows]
    return {
        "right": "".join("01"[type(each).__name__ == "FailedAttackResult"] for each in results),
        "queries": sum(each.num_queries for each in results),
        "cpu_seconds": time.process_time() - start,
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    for line in sys.stdin:
        print(json.dumps(attack_rows(*json.loads(line))), flush=True)
