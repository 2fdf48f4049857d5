"""Put an image run together: the data, the models, the attacks and their budgets."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from ..._data.images import match_image_labels, read_images
from ..._data.images.pixels import import_pillow
from ..._errors import InputError
from ...attacks.image._protocol import Attack
from ...attacks.image._published import OPTIONS, Effort, check_attacks, options_read_by, threat_of
from ...attacks.image._spaces import L2, LINF
from .._baselines import SWAPS, check_baselines
from .._borrow import borrowed, describe_defence, fingerprint
from .._budgets import Budget, parse_budgets
from .._contenders import Described, contending, describe_contenders, mark_swaps
from .._latency import latencies
from .._request import Request
from .._tally import Layout
from .._task import Read, Record, Study
from ._models import EXACT, Classifier, class_names, open_model, scrambled
from ._plan import Plan
from ._preparation import prepare_for
from ._sample import Sample, about_unreadable, draw_sample, first_pixels
from ._summary import summarise
from ._trial import ImageWork
from ._views import views_of

BASELINES = {"scrambled": scrambled, **SWAPS}
DEFAULT_BUDGETS = {LINF: "1/255,2/255,4/255", L2: "0.25,0.5,1"}
UNITS = {LINF: "L-inf budget", L2: "L2 budget"}
USUAL_PIXELS = 224 * 224
TIMED_IMAGES = 2


@contextmanager
def open_study(request: Request) -> Iterator[Study]:
    import_pillow()
    option = request.options.get
    attacks = check_attacks("pgd" if request.attacks is None else request.attacks)
    effort = Effort(**request.given(*Effort.__dataclass_fields__))
    norm = read_norm(option("norm", LINF))
    budgets = read_budgets(option("epsilon", DEFAULT_BUDGETS[norm]), norm)
    baselines, place = check_baselines(request.baselines, BASELINES), request.place()

    reading = request.given("file_column", "label_column", "split", "encoding")
    images = read_images(request.data, **reading)
    model, processor = open_model(request.model, option("processor"))
    preparation = prepare_for(model, processor, option("image_size"))
    first = first_pixels(images, preparation)

    with (
        borrowed(model, place, request.penalty, **request.defence),
        contending(baselines, model, open_model) as rivals,
    ):
        device = next(model.parameters()).device
        classifier = Classifier(model, preparation.normalisation)
        classes = class_names(classifier, first.to(device))
        match = match_image_labels(images.dataset, classes, option("label_map"))
        threats = [threat_of(a, effort, min(first.shape[1:]), len(match.names)) for a in attacks]
        plan = Plan(threats, budgets if any(threat.space is None for threat in threats) else [])
        views = views_of(classifier, match, rivals, first.to(device), request.seed)
        work = ImageWork(views, plan, norm, match.names, device, request.seed)
        sample = draw_sample(images, match, preparation, request.limit, request.seed)
        others, unused = describe_contenders(rivals), list(_unused(request, attacks))
        yield _study(model, work, sample, first, request, others, unused)


def read_norm(given: object) -> str:
    name = str(given).lower().replace("-", "").replace("_", "").removeprefix("l")
    if name not in ("inf", "2"):
        raise InputError(f"unknown norm {given!r}; choose from {LINF}, {L2}")
    return f"l{name}"


def read_budgets(given: object, norm: str) -> list[Budget]:
    budgets = parse_budgets(given)
    if norm == L2:
        return budgets
    if budgets[-1].value > 1:
        label = budgets[-1].label
        raise InputError(f"epsilon is for pixels from 0 to 1; did you mean {label}/255?")
    return [Budget(value, _in_levels(value) or label) for value, label in budgets]


def _in_levels(value: float) -> str | None:
    levels = round(255 * value, 1)
    return f"{levels:g}/255" if math.isclose(levels, 255 * value) and value * 10 % 1 else None


def _unused(request: Request, attacks: Sequence[str | Attack]) -> Iterator[str]:
    read = {name for attack in attacks for name in options_read_by(attack)}
    for name in request.options:
        if name not in read and any(name in options for options in OPTIONS.values()):
            yield f"--{name.replace('_', '-')} has no effect on the attacks of this run."


def _study(
    model: nn.Module,
    work: ImageWork,
    sample: Sample,
    first: Tensor,
    request: Request,
    others: Described,
    warnings: list[str],
) -> Study:
    dataset, plan, normalisation = sample.match.dataset, work.plan, sample.preparation.normalisation
    defence, missed = describe_defence(model)
    shared = {
        "labels": list(work.labels),
        "image_shape": list(first.shape),
        "seed": request.seed,
        "defences": list(work.views),
        "attacks": [threat.describe() for threat in plan.threats],
        "norm": work.norm if plan.budgets else None,
        "epsilon": [budget.label for budget in plan.budgets],
    }
    data = {
        "source": dataset.name,
        "description": dataset.description,
        "label_match": sample.match.description,
        "rows": len(dataset.examples),
        "evaluated": len(sample.chosen),
        "skipped": len(dataset.skipped) + len(sample.unreadable),
        "unreadable": [entry["file"] for entry in sample.unreadable],
    }
    settings = {
        "task": "images",
        "model": getattr(model, "name_or_path", None) or type(model).__name__,
        "data": data,
        "limit": request.limit and int(request.limit),
        "defence": defence,
        "device": str(work.device),
    }
    prepared = normalisation(first[None]) if normalisation else first
    identity = {
        "model": fingerprint(model),
        "preparation": hashlib.sha256(prepared.numpy().tobytes()).hexdigest(),
        "defence": defence["config"],
        "examples": sample.digest,
        "outputs": sample.match.groups,
        "budgets": [budget.value for budget in plan.budgets],  # their labels are rounded
    }
    warnings += [*about_unreadable(sample.unreadable), *_about_mixing(plan)]
    return Study(
        count=len(sample.chosen),
        case=sample.case,
        places=sample.chosen,
        work=work,
        window=request.batch_size or _batch_size(first, work.device),
        settings=settings | shared | others.settings,
        identity=identity | shared | others.identity,
        notes=[*_notes(settings | shared, normalisation is not None), *others.notes, *warnings],
        warnings=[*missed, *others.warnings, *dataset.warnings, *warnings],
        summarise=partial(_summarise, work, sample, others.settings),
    )


def _batch_size(image: Tensor, device: torch.device) -> int:
    usual, most = (4, 64) if device.type == "cpu" else (32, 256)
    return min(max(usual * USUAL_PIXELS // image[0].numel(), 1), most)


def _about_mixing(plan: Plan) -> Iterator[str]:
    free = [threat.name for threat in plan.threats if threat.space is not None]
    if free and plan.budgets:
        yield (
            f"--epsilon does not limit {' or '.join(free)}, which therefore count(s) in the worst "
            "case at every budget. Run each kind of attack alone to see them apart."
        )


def _notes(settings: Record, normalised: bool) -> Iterator[str]:
    data, defence = settings["data"], settings["defence"]
    yield from (data["description"], data["label_match"])
    if data["evaluated"] < data["rows"] - len(data["unreadable"]):
        yield f"Sample: {data['evaluated']:,} images drawn at random with seed {settings['seed']}"
    inside = "normalised inside the attacked model" if normalised else "given to the model as such"
    yield f"Images: {'x'.join(map(str, settings['image_shape']))}, pixels from 0 to 1, {inside}"
    backends = ", ".join(defence["backends"]) or "no"
    yield f"Defence: {defence['summary']}; {backends} back end on {settings['device']}"
    for attack in settings["attacks"]:
        limits = (f"{name.replace('_', ' ')} {value}" for name, value in attack["limits"].items())
        yield f"Attack: {', '.join([attack['name'], *limits])}"
    if settings["epsilon"]:
        yield f"{UNITS[settings['norm']]}: {', '.join(settings['epsilon'])}"


def _summarise(work: ImageWork, sample: Sample, settings: Record, read: Read) -> Record:
    attacks = [threat.name for threat in work.plan.threats]
    layout = Layout(UNITS[work.norm], work.labels, list(work.views), attacks)
    positions = range(min(len(sample.chosen), TIMED_IMAGES))
    images = torch.stack([sample.case(position).pixels for position in positions]).to(work.device)

    @torch.no_grad()
    def answer(name: str, batch: Tensor) -> Tensor:
        return work.views[name][EXACT](batch).cpu()  # the copy waits for a GPU

    timed = latencies({name: partial(answer, name) for name in work.views}, images)
    content = summarise(work.plan, layout, sample.match, read, work.views)
    return mark_swaps(content, settings) | {"latency_ms": timed}
