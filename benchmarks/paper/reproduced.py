"""The tables of `proattention reproduce`, from the report.json of each of its runs.

To add a run, copy that file to `results/reproduced/TABLE/MODEL.NAME.json`, where MODEL is a key of
`MODELS` below. Only its settings, results and verdicts are read, so some files hold no more. Those
for graphs are from calls of `evaluate` that also had the attack "random".
"""

import json

from proattention._reproduction.figures import model_tables
from proattention._reproduction.runs import FinishedRun
from proattention._reproduction.tables import tables

from .frame import RESULTS

# The title, and the paper's model whose figures stand beside it.
MODELS = {
    "bert": ("BERT-base", "bert"),
    "bert-30000": ("BERT-base, trained on 30,000 rows", "bert"),
    "distilbert": ("DistilBERT", "distilbert"),
    "roberta": ("RoBERTa-base", "roberta"),
    "albert": ("ALBERT-base", "albert"),
    "mnli": ("MNLI, mismatched", ""),
    "rte": ("RTE", ""),
    "advglue-mnli": ("AdvGLUE's MNLI, matched", ""),
    "advglue-mnli-mm": ("AdvGLUE's MNLI, mismatched", ""),
    "advglue-rte": ("AdvGLUE's RTE", ""),
    "flan-t5-small": ("flan-T5-small on SST-2", ""),
    "smollm2": ("SmolLM2-135M-Instruct", ""),
    "vit-b16": ("ViT-B/16", ""),
    "cora": ("Cora", "gat"),
    "citeseer": ("Citeseer", ""),
}


def render():
    folders = sorted((RESULTS / "reproduced").iterdir())
    return {f"reproduced-{each.name}": "\n\n".join(_tables_in(each)) for each in folders}


def _tables_in(folder):
    for model, (title, model_type) in MODELS.items():
        reports = (json.loads(path.read_text()) for path in sorted(folder.glob(f"{model}.*json")))
        runs = [FinishedRun(model_type, report) for report in reports]
        for table in model_tables(tables()[folder.name], runs):
            # The pages state the set-up once, so each run's notes are left out. So is the
            # attack that adds random edges, which does little harm.
            rows = [row for row in table.rows if not row[0].startswith("random")]
            yield table._replace(title=title, rows=rows, notes=[]).markdown()
