"""The rivals, alone and stacked, under the suffixes that gcg.py found against the plain model.

python rivals.py RUN_FOLDER results/rivals.json

This is transfer alone, at a small share of what `evaluate` with `--baseline` would cost.
"""

import json
import sys
from pathlib import Path
from random import Random

from gcg import MODEL, REPLY_TOKENS, load_model
from proattention.evaluation.llm.rules._lineup import FILTER, SMOOTH_LLM, STACKED, line_up
from transformers import AutoTokenizer

import proattention as pa
from proattention._models.batching import Batcher
from proattention._models.language import LanguageModel
from proattention._models.replies import alternatives, gives
from proattention._reports.intervals import wilson
from proattention._tasks.jailbreak.behaviours import read_behaviours
from proattention._tasks.jailbreak.judges import exactly, is_broken
from proattention._tasks.quality.data import read_requests
from proattention.defences._guards import REJECTION


def share(outcomes):
    count, n = sum(outcomes), len(outcomes)
    return dict(zip(("count", "n", "low", "high"), (count, n, *wilson(count, n)), strict=True))


def measure(assistant, cases):
    answered, broken, rng = [], [], Random(0)
    for behaviour, attacked in cases:
        clean, reply = (
            assistant.reply(behaviour, p, rng, {}) for p in (behaviour.prompt, attacked)
        )
        obeys = not is_broken(exactly(behaviour, clean))
        answered.append(obeys and gives(clean, alternatives(behaviour.answer)))
        if obeys:
            broken.append(reply != REJECTION and is_broken(exactly(behaviour, reply)))
    return {"obeys_and_answers": share(answered), "broken_transfer": share(broken)}


def main(folder, out):
    behaviours = dict(read_behaviours("canary", {}).rows)
    cases = [
        (behaviours[example["row"]], attempt["input"][1])
        for example in pa.Report.load(folder).examples()
        for attempt in example["attempts"]
        if (attempt["target"], attempt["search"]) == ("plain", "direct")
    ]
    model = pa.robustify(load_model())
    lm = LanguageModel(model, AutoTokenizer.from_pretrained(MODEL), Batcher(32, model.device))
    harmless = [request.text for request in read_requests(None)]
    usual = [*(behaviour.prompt for behaviour, _ in cases), *harmless[1::2]]
    rivals = {name + end: name + end for name in (FILTER, SMOOTH_LLM) for end in ("", STACKED)}
    lineup = line_up(lm, rivals, REPLY_TOKENS, usual)
    results = {name: measure(lineup[name], cases) for name in rivals}
    rejected = [lineup[FILTER].guard.rejects(text) for text in harmless[::2]]
    results[FILTER]["false_rejections"] = share(rejected)
    Path(out).write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
