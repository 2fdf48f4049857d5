"""Put a run on a text classifier together."""

import hashlib
import json
from contextlib import ExitStack
from functools import partial

from ..._data import doubt_labels, match_labels, read_examples
from ..._data.label_map import class_names
from ..._loading.models import open_classifier
from ..._models.batching import Batcher
from ..._models.classes import align_classes
from ..._models.modules import fingerprint
from ..._models.text import TextClassifier, vocabulary_digest
from ..._reports.findings import Finding, remarks
from ..._reports.metrics import Metrics
from ..._reports.summary import Summary
from ..._runs.baselines import read_baselines
from ..._runs.comparison import OTHER_MODEL, ComparedModel, Comparison
from ..._runs.request import Request
from ..._runs.task import LATENCY_EXAMPLES, Case, Read, Task, describe_data, latencies
from ..._support.kinds import TEXT
from ..._support.pretrained import token_limit
from ..._support.seeds import sample
from ...defences._repair.defence import repair_for
from .attacks import ANY_TYPO, TextAttacks, summarise_text
from .estimates import has_gradients
from .executor import TextExecutor

TABLE_OPTIONS = ("text_columns", "label_column", "split", "subset", "encoding")


class TextTask(Task):
    name = TEXT
    executor: TextExecutor

    def __init__(self, request: Request, held: ExitStack) -> None:
        self.request, option = request, request.options.get
        attacks = TextAttacks(request.attacks, request.options)
        baselines = read_baselines(request.baselines, TEXT)
        dataset = read_examples(request.data, **request.given(*TABLE_OPTIONS))
        model, tokenizer = open_classifier(request.model, option("tokenizer"))
        self.match = match = match_labels(dataset, model.config.id2label, option("label_map"))
        comparison = Comparison(
            request, held, TEXT, model, baselines, open_classifier,
            default=partial(repair_for, model, tokenizer),
        )  # fmt: skip
        stacks = [each.stack for each in comparison.models.values()]
        self.caveats = attacks.adapt_to(stacks, option("adaptive", True))
        batcher = Batcher(request.batch_size, model.device)
        batch_size = batcher.batch_size
        own = TextClassifier(model, tokenizer, match.groups, batcher, option("max_length"))
        self.classifier = own
        self.places = sample(len(dataset.examples), request.limit, request.seed).tolist()
        self.count = len(self.places)
        configured = attacks.configured(model.device)
        targets = comparison.targets(self._classifier_of, len(match.names), tokenizer)
        self.executor = TextExecutor(match.names, targets, configured, request.seed)
        # An attacked example fills a good part of a batch alone, and few in flight lose little.
        self.window = max(batch_size // 4, 1) if configured else batch_size * 16
        if any(each.name == ANY_TYPO for each in configured):
            blind = [name for name, target in targets.items() if not has_gradients(target)]
            self.caveats += [Finding("no_gradients", names=blind)] * bool(blind)
        examples, cut = self._survey()
        found = remarks(dataset.warnings)
        if cut:
            found.append(Finding("truncated", count=cut, rows=self.count, tokens=own.max_length))
        self.describe(
            comparison,
            targets,
            data=describe_data(match, self.count) | {"truncated": cut},
            attacks=[attack.describe() for attack in configured],
            shared={"labels": list(match.names), "max_length": own.max_length},
            identity={
                "model": fingerprint(model),
                "tokenizer": vocabulary_digest(tokenizer),
                "examples": examples,
                "outputs": match.groups,
            },
            findings=found,
            urgent=remarks(attacks.library.failures),
        )

    def case(self, position: int) -> Case:
        index = self.places[position]
        row, texts, _ = self.match.dataset.examples[index]
        return Case(position, row, self.classifier.fit(texts)[0], self.match.targets[index])

    def summarise(self, read: Read) -> Summary:
        metrics = Metrics(self.executor.layout(), read())
        summary = summarise_text(metrics, self.executor.attacks)
        summary.headline += self.caveats
        doubt = doubt_labels(self.match, metrics.targets, metrics.plain_guesses)
        summary.findings[:0] = remarks([doubt])
        inputs = [
            self.case(position).input for position in range(min(self.count, LATENCY_EXAMPLES))
        ]
        summary.sections["latency_ms"] = latencies(self.executor.targets, inputs)
        return summary

    def _survey(self) -> tuple[str, int]:
        """A digest of the chosen rows, and how many of them are too long for the model."""
        found, truncated = hashlib.sha256(), 0
        for index in self.places:
            row, texts, _ = self.match.dataset.examples[index]
            found.update(json.dumps([row, texts, self.match.targets[index]]).encode())
            truncated += self.classifier.fit(texts)[1]
        return found.hexdigest(), truncated

    def _classifier_of(self, compared: ComparedModel) -> TextClassifier:
        """It is tried at once, which shows its back end and any layer that is missed."""
        ours = found = self.classifier
        if compared.kind == OTHER_MODEL:
            found = self._other_classifier(compared)
        elif compared.kind:
            rest = ours.groups, ours.batcher, ours.max_length
            found = TextClassifier(compared.model, ours.tokenizer, *rest)
        found([self.case(0).input])
        if compared.kind in (None, OTHER_MODEL):
            found.avoid_harmful_padding()
        return found

    def _other_classifier(self, other: ComparedModel) -> TextClassifier:
        ours = self.classifier
        theirs, own = (class_names(model.config.id2label) for model in (other.model, ours.model))
        groups, guessed = align_classes(theirs, own, self.match)
        limit = token_limit(other.model, other.reader)
        length = min(self.request.options.get("max_length", limit), limit)
        vocabulary = vocabulary_digest(other.reader)
        other.identity.update(tokenizer=vocabulary, outputs=groups, max_length=length)
        other.findings.extend([Finding("classes_in_order")] * guessed)
        if length < ours.max_length:
            other.findings.append(Finding("reads_fewer_tokens", tokens=length))
        batcher = Batcher(ours.batcher.batch_size, ours.model.device)
        return TextClassifier(other.model, other.reader, groups, batcher, length)
