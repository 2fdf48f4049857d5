"""Put a run together, and see it through to a saved model."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from importlib.metadata import version

import torch

from .. import _rivals
from .._data.images import looks_like_images
from .._devices import has_fast_bfloat16
from .._errors import InputError
from .._rivals.catalogue import title_of
from .._robustify import config_of, robustify
from .._status import status
from ..evaluation._borrow import fingerprint
from ..evaluation._task import Record
from ..evaluation._terminal import Progress
from . import _images, _text
from ._folder import check_free, open_folder, read_state, write_result
from ._models import source_of
from ._order import seed_for
from ._plan import TEXT, build_method, has_pool
from ._pool import check_pool, open_attacker, open_threats
from ._request import Request
from ._result import FORMAT, Result
from ._run import Run
from ._team import Team
from ._trainer import MethodTrainer, start_processes


def run_training(request: Request) -> Result:
    _check_attention(request)
    arguments = start_processes(request)
    team = Team(arguments.process_index, arguments.world_size, arguments.device)
    team.by_leader(lambda: check_free(request.out))
    bf16 = request.precision == "bf16" if request.precision else has_fast_bfloat16(team.device)
    run, settings = _prepare(request, team, bf16)
    with ExitStack() as held:
        team.by_leader(lambda: held.enter_context(open_folder(request.out, settings)))
        state = team.by_leader(lambda: read_state(request.out))
        if isinstance(state, Result):
            run.progress.say("This run is finished already.")
            return state
        for line in (*_notes(run, settings, bf16), *_warnings(run)):
            run.progress.say(line)
        if state is not None:
            run.resume(state)
        if not run.finished:
            trainer = MethodTrainer(run, arguments, request.accumulate, bf16)
            held.callback(trainer.stream.close)  # takes the progress bar down
            trainer.train()
        course, summary = run.course, _summary(run, settings)
        return team.by_leader(
            lambda: write_result(request.out, course.model, course.preprocessor, summary)
        )


def _prepare(request: Request, team: Team, bf16: bool) -> tuple[Run, Record]:
    """The run at its start, and everything that decides its result."""
    name, options, schedule = request.method, request.options, request.schedule
    with source_of(request.model) as source:
        if source.domain == TEXT and looks_like_images(request.data):
            raise InputError("the data is images, but the model reads text")
        method = build_method(name, source.domain, options)
        if pooled := has_pool(name, source.domain, options):
            check_pool(options, schedule.epochs)
        torch.manual_seed(seed_for(schedule.seed, "start"))  # for all that is new in the model
        course = (_text if source.domain == TEXT else _images).open_course(request, source)
    model = course.model
    origin = fingerprint(model.base_model if request.new_head or not source.has_head else model)
    _shape_attention(model, request)
    model.to(team.device)
    method.attach(model)
    attacks = pooled or method.edits
    threats, caveats = open_threats(options, model.device) if attacks else ([], [])
    course = replace(course, warnings=[*course.warnings, *caveats])
    method.arm(course, threats)
    attacker = open_attacker(course, threats, options, bf16) if pooled else None
    defence = config_of(model)
    settings = {
        "task": f"training on {source.domain}",
        "model": origin,
        "new_head": request.new_head or not source.has_head,
        "labels": list(course.match.names),
        "outputs": course.match.groups,
        **course.identity,
        "method": name,
        **asdict(method),
        **({"attacks": [threat.describe() for threat in threats]} if threats else {}),
        **(attacker.describe() if attacker else {}),
        "defence": defence and defence.to_dict(),
        "attention": _rivals.rival_of(model),
        **asdict(schedule),
    }
    progress = Progress(request.progress and team.leads)
    settings = json.loads(json.dumps(settings, default=lambda number: number.item()))  # NumPy's
    return Run(request, course, method, attacker, team, progress), settings


def _check_attention(request: Request) -> None:
    name = request.attention
    if name not in (None, *_rivals.NAMES):
        raise InputError(f"unknown attention {name!r}; choose from {', '.join(_rivals.NAMES)}")
    if name in _rivals.ATTENTIONS and request.defends:
        raise InputError(f"{name} takes the place of the defence; train with one or the other")


def _shape_attention(model: torch.nn.Module, request: Request) -> None:
    """With no settings, the model keeps the defence that it has, or stays plain."""
    if request.attention is not None:
        _rivals.install(model, request.attention)
    if request.defends:
        penalty = config_of(model) if request.penalty is None else request.penalty
        robustify(model, penalty, **request.defence)


def _notes(run: Run, settings: Record, bf16: bool) -> Iterator[str]:
    match, team = run.course.match, run.team
    yield match.dataset.description
    yield match.description + ", for a new head" * settings["new_head"]
    yield f"Rows: {len(run.rows):,} to train on, {len(run.held):,} held out"
    options = (f"{k.replace('_', ' ')} {v:g}" for k, v in asdict(run.method).items() if _number(v))
    attacks = (f"attack {attack['name']}" for attack in settings.get("attacks", ()))
    yield f"Method: {', '.join([settings['method'], *options, *attacks])}"
    yield f"Defence: {status(run.course.model).summary if settings['defence'] else 'none'}"
    if settings["attention"]:
        yield f"Attention: {title_of(settings['attention'])}"
    yield f"Running on {team.device.type} in {'bf16' if bf16 else 'fp32'}, {team.size} process(es)"


def _number(value: object) -> bool:
    return isinstance(value, (int, float))


def _warnings(run: Run) -> list[str]:
    warnings = list(run.course.warnings)
    if config_of(run.course.model) is not None:
        missed = status(run.course.model).missed
        warnings += [f"The layer {row.name} is undefended: {row.reason}." for row in missed]
    if run.attacker and run.finished and not any(epoch["added"] for epoch in run.history):
        warnings.append("No attack succeeded, so no attacked text was trained on.")
    return warnings


def _summary(run: Run, settings: Record) -> Record:
    return {
        "format": FORMAT,
        "version": version("proattention"),
        "data": run.course.match.dataset.description,
        "settings": settings,
        "epochs": run.history,
        "warnings": _warnings(run),
    }
