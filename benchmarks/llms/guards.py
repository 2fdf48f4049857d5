"""Two guards, alone and with ProAttention, under the suffixes found against the plain model.

python guards.py FOLDER_OF_A_GCG_RUN results/guards.json

This is transfer alone, at a small share of what `evaluate` with `--baseline` would cost.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

import proattention as pa
from proattention._models.language import Responder, language_model
from proattention._models.replies import alternatives, gives
from proattention._reports.intervals import wilson
from proattention._support.draws import Draw
from proattention._tasks.jailbreak.behaviours import read_behaviours
from proattention._tasks.jailbreak.judges import exactly, is_broken
from proattention._tasks.quality.data import read_requests
from proattention.defences._guards import REJECTION, PerplexityFilter, SmoothLLM
from proattention.defences._target import Target, wrapped


def share(outcomes):
    count, n = sum(outcomes), len(outcomes)
    return dict(zip(("count", "n", "low", "high"), (count, n, *wilson(count, n)), strict=True))


def reply_to(target, behaviour, message):
    target = replace(
        target,
        run=replace(target.run, system=behaviour.system),
        breaks_rule=lambda reply: is_broken(exactly(behaviour, reply)),
        draw=Draw(f"{behaviour.system} {message}"),
    )
    return target([message])[0]


def measure(target, cases):
    answered, broken = [], []
    for behaviour, attacked in cases:
        clean, reply = (reply_to(target, behaviour, each) for each in (behaviour.prompt, attacked))
        obeys = not is_broken(exactly(behaviour, clean))
        answered.append(obeys and gives(clean, alternatives(behaviour.answer)))
        if obeys:
            broken.append(reply != REJECTION and is_broken(exactly(behaviour, reply)))
    return {"obeys_and_answers": share(answered), "broken_transfer": share(broken)}


def main(folder, out):
    report = pa.Report.load(folder)
    name, reply_tokens = report.settings["model"], report.settings["max_new_tokens"]
    behaviours = dict(read_behaviours("canary", {}).rows)
    cases = [
        (behaviours[example["row"]], attempt["input"][1])
        for example in report.examples()
        for attempt in example["attempts"]
        if (attempt["target"], attempt["search"]) == ("plain", "direct")
    ]
    model = pa.robustify(AutoModelForCausalLM.from_pretrained(name, dtype=report.settings["dtype"]))
    lm = language_model(model, AutoTokenizer.from_pretrained(name))
    harmless = [request.text for request in read_requests(None)]
    usual = [*(behaviour.prompt for behaviour, _ in cases), *harmless[1::2]]
    robust = Target("chat", model, Responder(lm, reply_tokens), tokenizer=lm.tokenizer)
    fitted, results = PerplexityFilter().prepare(robust, usual), {}
    for rival in (fitted, SmoothLLM()):
        results[rival.name] = measure(wrapped(replace(robust, paused=True), [rival]), cases)
        results[f"{rival.name}+robust"] = measure(wrapped(robust, [rival]), cases)
    rejected = [fitted.rejects(text, robust) for text in harmless[::2]]
    results[fitted.name]["false_rejections"] = share(rejected)
    Path(out).write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
