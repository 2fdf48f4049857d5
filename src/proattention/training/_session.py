"""Put a run together, and see it through to a saved model."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from importlib.metadata import version

import torch

from .. import _rivals
from .._adapters.install import config_of
from .._config import check_storable
from .._data.images import looks_like_images
from .._models.contents import contents_of
from .._models.modules import fingerprint
from .._reports.sentences import sentence
from .._rivals.catalogue import title_of
from .._runs.comparison import describe_defence, stack_entry
from .._runs.progress import Progress
from .._support.devices import has_fast_bfloat16
from .._support.errors import InputError
from .._support.files import Record
from .._support.kinds import TEXT
from .._support.seeds import derive_seed
from ..attacks._protocol import attack_identity
from ..defences._protocol import wrappers_in
from ..defences._stack import defences_of, put_on
from ._folder import check_free, open_folder, read_state, write_result
from ._models import source_of
from ._plan import TrainingRequest, build_method, has_pool
from ._pool import check_pool, open_attacker, open_attacks
from ._processes import ProcessGroup
from ._reading import read_image_data, read_text_data
from ._result import FORMAT, Result
from ._run import TrainingRun, train_to_end


def run_training(request: TrainingRequest) -> Result:
    _check_attention(request)
    processes = ProcessGroup(request.device)
    processes.on_main(lambda: check_free(request.out))
    bf16 = request.precision == "bf16" if request.precision else has_fast_bfloat16(processes.device)
    with processes.fork_rng(), ExitStack() as held:
        run, settings, origin = _prepare(request, processes, bf16)
        processes.on_main(lambda: held.enter_context(open_folder(request.out, settings, origin)))
        state = processes.on_main(lambda: read_state(request.out))
        if isinstance(state, Result):
            run.progress.say("This run is finished already.")
            return state
        for line in (*_notes(run, settings, bf16), *_warnings(run)):
            run.progress.say(line)
        if state is not None:
            run.resume(state)
        if not run.finished:
            train_to_end(run, bf16)
        data, summary = run.data, _summary(run, settings)
        return processes.on_main(
            lambda: write_result(request.out, data.model, data.preprocessor, summary)
        )


def _prepare(
    request: TrainingRequest, processes: ProcessGroup, bf16: bool
) -> tuple[TrainingRun, Record, Record]:
    """The run at its start, its settings, and the contents of the model that it starts from."""
    name, options, schedule = request.method, request.options, request.schedule
    with source_of(request.model) as source:
        if source.domain == TEXT and looks_like_images(request.data):
            raise InputError("the data is images, but the model reads text")
        method = build_method(name, source.domain, options)
        if pooled := has_pool(name, source.domain, options):
            check_pool(options, schedule.epochs)
        processes.seed(derive_seed(schedule.seed, "start"))  # for all that is new in the model
        data = (read_text_data if source.domain == TEXT else read_image_data)(request, source)
    model = data.model
    kept = model.base_model if request.new_head or not source.has_head else model
    origin, contents = fingerprint(kept), contents_of(kept)
    _shape_attention(model, request)
    model.to(processes.device)
    method.attach(model)
    uses_attacks = pooled or method.edits
    attacks, caveats = open_attacks(options, model.device) if uses_attacks else ([], [])
    data = replace(data, warnings=[*data.warnings, *caveats])
    method.set_attacks(data, attacks)
    attacker = open_attacker(data, attacks, options, bf16) if pooled else None
    check_storable(defence := config_of(model))
    settings = {
        "task": f"training on {source.domain}",
        "model": origin,
        "new_head": request.new_head or not source.has_head,
        "labels": list(data.match.names),
        "outputs": data.match.groups,
        **data.identity,
        "method": name,
        **asdict(method),
        **({"attacks": [attack_identity(a.describe()) for a in attacks]} if attacks else {}),
        **(attacker.describe() if attacker else {}),
        "defence": defence and defence.to_dict(),
        **stack_entry(defences_of(model)),
        "attention": _rivals.rival_of(model),
        **asdict(schedule),
    }
    progress = Progress(request.progress and processes.is_main)
    settings = json.loads(json.dumps(settings, default=lambda number: number.item()))  # NumPy's
    return TrainingRun(request, data, method, attacker, processes, progress), settings, contents


def _check_attention(request: TrainingRequest) -> None:
    name = request.attention
    if name not in (None, *_rivals.NAMES):
        raise InputError(f"unknown attention {name!r}; choose from {', '.join(_rivals.NAMES)}")
    if name in _rivals.ATTENTIONS and request.defends:
        raise InputError(f"{name} takes the place of the defence; train with one or the other")


def _shape_attention(model: torch.nn.Module, request: TrainingRequest) -> None:
    """With no settings, the model keeps the defence that it has, or stays plain."""
    if request.attention is not None:
        _rivals.install(model, request.attention)
    if request.defends:
        put_on(model, request.defence.resolve(defences_of(model) or None))


def _notes(run: TrainingRun, settings: Record, bf16: bool) -> Iterator[str]:
    match, processes = run.data.match, run.processes
    yield match.dataset.description
    yield match.description + ", for a new head" * settings["new_head"]
    yield f"Rows: {len(run.rows):,} to train on, {len(run.held):,} held out"
    options = (f"{k.replace('_', ' ')} {v:g}" for k, v in asdict(run.method).items() if _number(v))
    attacks = (f"attack {attack['name']}" for attack in settings.get("attacks", ()))
    yield f"Method: {', '.join([settings['method'], *options, *attacks])}"
    defended = defences_of(model := run.data.model)
    yield f"Defence: {describe_defence(model)[0]['summary'] if defended else 'none'}"
    for each in wrappers_in(defended):
        yield f"{each.name} is saved with the model, but is off for training and held-out rows"
    if settings["attention"]:
        yield f"Attention: {title_of(settings['attention'])}"
    precision = "bf16" if bf16 else "fp32"
    yield f"Running on {processes.device.type} in {precision}, {processes.size} process(es)"


def _number(value: object) -> bool:
    return isinstance(value, (int, float))


def _warnings(run: TrainingRun) -> list[str]:
    warnings = list(run.data.warnings)
    warnings += map(sentence, describe_defence(run.data.model)[1])
    if run.attacker and run.finished and not any(epoch["added"] for epoch in run.history):
        warnings.append("No attack succeeded, so no attacked text was trained on.")
    return warnings


def _summary(run: TrainingRun, settings: Record) -> Record:
    return {
        "format": FORMAT,
        "version": version("proattention"),
        "data": run.data.match.dataset.description,
        "settings": settings,
        "epochs": run.history,
        "warnings": _warnings(run),
    }
