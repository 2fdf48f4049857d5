"""Fine-tune MiniLM-L6 on 10,000 rows of AG News, cut to 30 words, for one epoch.

python train_news.py TRAIN_CSV MODEL_FOLDER

The file has the columns `text` and `label` (0 to 3).
"""

import csv
import random
import sys
from pathlib import Path

import torch
from setups import NEWS_WORDS, TOPICS
from transformers import AutoModelForSequenceClassification, AutoTokenizer

BASE = "sentence-transformers/all-MiniLM-L6-v2"
ROWS, BATCH, RATE, WARM_UP = 10_000, 32, 1e-4, 25


def main(file, folder):
    torch.manual_seed(0)
    random.seed(0)
    with Path(file).open(newline="") as lines:
        table = list(csv.DictReader(lines))
    rows = [(" ".join(row["text"].split()[:NEWS_WORDS]), int(row["label"])) for row in table]
    random.shuffle(rows)
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    model = AutoModelForSequenceClassification.from_pretrained(
        BASE, id2label=dict(enumerate(TOPICS)), attention_probs_dropout_prob=0.0
    ).train()
    rows = sorted(rows[:ROWS], key=lambda row: len(tokenizer(row[0]).input_ids))
    batches = [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]
    random.shuffle(batches)
    optimiser = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / WARM_UP, 1 - step / len(batches))
    )
    for batch in batches:
        texts, labels = map(list, zip(*batch, strict=True))
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(**inputs, labels=torch.tensor(labels)).loss
        loss.backward()
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
