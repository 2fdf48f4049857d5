"""A finished run's rows and found inputs, and a way to attack those rows on one more model."""

from setups import LIMITS

from proattention import Report
from proattention._loading.models import open_classifier
from proattention._models.batching import Batcher
from proattention._models.text import TextClassifier
from proattention._reports.intervals import paired, wilson
from proattention._runs.task import Case, Meter
from proattention._tasks.text.executor import TextExecutor
from proattention._tasks.text.stand_ins import stand_ins_for
from proattention.attacks.text import Resources
from proattention.attacks.text._configure import configure
from proattention.attacks.text._resources import Library
from proattention.defences._target import Target

BATCH, ROWS_IN_FLIGHT = 64, 16


class Run:
    def __init__(self, name, folder):
        self.report = Report.load(folder)
        self.records, self.labels = list(self.report.examples()), self.report.settings["labels"]
        self.cases = [
            Case(index, each["row"], tuple(each["input"]), self.labels.index(each["label"]))
            for index, each in enumerate(self.records)
        ]
        self.model, self.tokenizer = open_classifier(name, None)
        groups = [[index] for index in range(len(self.labels))]
        batcher = Batcher(BATCH, self.model.device)
        self.classify = TextClassifier(self.model, self.tokenizer, groups, batcher, None)

    def fooled_by(self, pairs):
        """Of these (row, input) pairs, the rows in which the model is wrong at least once."""
        guesses = self.classify([tuple(input) for _, input in pairs]).argmax(1) if pairs else []
        tried = zip(pairs, guesses, strict=True)
        return {row for (row, _), guess in tried if guess != self.cases[row].label}

    def attack(self, recipe, rows):
        """Yield the rows' records, after the direct and the stronger search."""
        attack = configure(recipe, LIMITS, Library(Resources(), "cpu"))
        target = Target("text", self.model, self.classify, len(self.labels))
        fast = stand_ins_for([target], [case.input for case in self.cases], fast=True)
        executor = TextExecutor(self.labels, {"model": target}, [attack], seed=0, stand_ins=fast)
        return executor([self.cases[row] for row in rows], ROWS_IN_FLIGHT, Meter())

    def accuracy(self, right):
        low, high = wilson(len(right), len(self.cases))
        return {"accuracy": len(right) / len(self.cases), "low": low, "high": high}

    def gain(self, right, others):
        low, high = paired(len(right - others), len(others - right), len(self.cases))
        return {"gain": (len(right) - len(others)) / len(self.cases), "low": low, "high": high}
