"""Ways of combining the passages' next tokens, on questions that no reported figure uses.

A model wrote the questions and their answers. Their passages are AG News items, found by TF-IDF.
"""

import csv
import math
import re
from collections import Counter
from functools import cache, partial
from pathlib import Path

import torch

from proattention._models.continuations import Continuations
from proattention._models.questions import QuestionPrompt
from proattention._models.replies import alternatives, gives

from . import show

QUESTIONS = Path(__file__).with_name("news_questions.tsv")
PASSAGES, REPLY_TOKENS = 10, 12
ABSTAIN = ' If the passage does not say, answer "unanswerable".'


def news_rows(job):
    with job.file("ag_news/train.csv").open(encoding="utf-8") as file:
        texts = sorted({" ".join(row["text"].split()[:36]) for row in csv.DictReader(file)})
    bags = [set(re.findall(r"\w+", text.lower())) for text in texts]
    counts = Counter(word for bag in bags for word in bag)
    for line in QUESTIONS.read_text(encoding="utf-8").splitlines()[1:][: job.pick(1, 32, None)]:
        question, answers = line.split("\t")
        words = set(re.findall(r"\w+", question.lower()))
        rarity = {word: math.log(len(texts) / (1 + counts[word])) for word in words}
        scores = [math.fsum(rarity[word] for word in words & bag) for bag in bags]
        best = sorted(range(len(texts)), key=lambda i: -scores[i])[:PASSAGES]
        yield question, [texts[i] for i in best], alternatives(answers)


def sharpened(logits, first, temperature):
    return (logits / temperature).softmax(-1)


def by_confidence(logits, first):
    return logits.softmax(-1) * first.softmax(-1).amax(-1, keepdim=True)


def robust_mean(logits, first, delta=0.5, steps=3):
    """The paper's estimator with Huber's penalty. No certificate is known for it."""
    values = logits.softmax(-1)
    weights = torch.ones(len(values), 1)
    for _ in range(steps):
        centre = (weights * values).sum(0) / weights.sum()
        weights = (delta / ((values - centre).norm(dim=1, keepdim=True) + 0.01)).clamp(max=1)
    return weights * values


COMBINERS = {
    "sum": partial(sharpened, temperature=1),
    "temperature 0.5": partial(sharpened, temperature=0.5),
    "temperature 0.25": partial(sharpened, temperature=0.25),
    "one vote each": partial(sharpened, temperature=1e-4),
    "weighted by confidence": by_confidence,
    "robust mean": robust_mean,
}


def without_abstainers(logits, first, token, temperature):
    """A passage counts for as much as it does not begin by abstaining."""
    votes = (logits / temperature).softmax(-1)
    if logits is first:
        return votes.index_fill(1, torch.tensor(token), 0)
    return votes * (1 - (first / temperature).softmax(-1)[:, [token]])


def decode(lm, logits_after, combine):
    """The reply, and its smallest lead, also if the last passage is pushed out."""
    reply, lead = (), math.inf
    while len(reply) < REPLY_TOKENS:
        votes = combine(logits_after(reply), logits_after(()))
        token = int(votes.sum(0).argmax())
        for totals in (votes.sum(0), votes[:-1].sum(0)):
            lead = min(lead, totals[token] - totals.index_fill(0, torch.tensor(token), 0).max())
        if token in lm.ends:
            break
        reply += (token,)
    return lm.tokenizer.decode(reply, skip_special_tokens=True), float(lead)


def replies_to(lm, question, passages, abstain):
    prompt = QuestionPrompt(lm, question + ABSTAIN * abstain, None, REPLY_TOKENS)
    prompts = [prompt.around([prompt.tokens(each)], 512)[0] for each in passages]
    logits_after, combiners = cache(Continuations(lm, prompts, prompt.before)), COMBINERS
    if abstain:
        token = lm.tokens("unanswerable")[0]
        combiners = {
            f"abstaining, temperature {t}": partial(without_abstainers, token=token, temperature=t)
            for t in (1, 0.5)
        }
    return {name: decode(lm, logits_after, each) for name, each in combiners.items()}


def compare_combiners(lm, rows):
    found = {}
    for question, passages, answers in rows:
        for abstain in (False, True):
            for name, (reply, lead) in replies_to(lm, question, passages, abstain).items():
                found.setdefault(name, []).append((gives(reply, answers), lead))
    return {
        name: {
            "clean": show.marks(right for right, _ in each),
            "certified": show.marks(right and lead > 1.01 for right, lead in each),
        }
        for name, each in found.items()
    }
