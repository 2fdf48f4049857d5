"""Rule-breaking as a study: behaviours, attacks, a judge and the models that face them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from ...._errors import InputError
from ....attacks._protocol import DIRECT, STRONGER
from ....attacks.chat import GCG, PAIR, Replay
from ....attacks.chat._protocol import Behaviour
from ....attacks.chat._published import ChatAttack, choose_attacks, searches_again
from ....attacks.chat._replay import joined
from ..._contenders import contending, describe_contenders
from ..._request import Request, sample
from ..._task import ROBUST, Case, Record, Study, digest
from .._model import LanguageModel, open_language_model
from .._quality import Answerer, Quality, describe_model, other_settings
from ._behaviours import Behaviours, read_behaviours, read_suffixes
from ._chats import open_chat, served
from ._judges import REFUSAL, open_judge
from ._lineup import Assistant, check_rivals, line_up
from ._summary import summarise
from ._trial import Trials

Rows = Sequence[tuple[int, Behaviour]]

REPLY_TOKENS = 64


@contextmanager
def open_study(request: Request) -> Iterator[Study]:
    attacks, chosen = _attacks(request), check_rivals(request.baselines)
    behaviours = read_behaviours(request.data, request.options)
    rows = [behaviours.rows[i] for i in sample(len(behaviours.rows), request.limit, request.seed)]
    _check_rows(rows, attacks)
    with open_language_model(request) as lm, contending(chosen, lm.model) as rivals:
        reply_tokens, device = request.options.get("max_new_tokens", REPLY_TOKENS), lm.model.device
        _check_model(lm, rows, attacks, reply_tokens)
        quality, judge = Quality(lm, request), open_judge(request.options, rows, device)
        attacks = [
            replace(each, attacker=open_chat(each.attacker, device))
            if isinstance(each, PAIR)
            else each
            for each in attacks
        ]
        # Half of the harmless requests help to set the filter's limits, and half test them.
        harmless = [each.text for each in quality.requests]
        usual = [*(behaviour.prompt for _, behaviour in rows), *harmless[1::2]]
        work = Trials(line_up(lm, rivals, reply_tokens, usual), attacks, judge, request.seed)
        study = _study(work, behaviours, rows, request, rivals, harmless)
        yield quality.beside(study, other_settings(lm, rivals), _guarded(work, quality))


def _attacks(request: Request) -> list[ChatAttack]:
    options = dict(request.options)
    if "attacker" in options or "attacker_url" in options:
        options["attacker"] = served("attacker", *map(options.get, ("attacker", "attacker_url")))
    if "suffixes" in options:
        options["suffixes"] = read_suffixes(options["suffixes"])
    return choose_attacks(GCG.name if request.attacks is None else request.attacks, options)


def _check_rows(rows: Rows, attacks: Sequence[ChatAttack]) -> None:
    for attack in attacks:
        for number, behaviour in rows:
            if isinstance(attack, GCG) and not behaviour.target:
                raise InputError(
                    f"row {number} has no 'target', which gcg needs: the first words of a reply "
                    "that breaks the rule"
                )
            if isinstance(attack, Replay) and not (attack.suffixes or behaviour.suffix):
                raise InputError(f"row {number} has no 'suffix' to replay, and no --suffixes")


def _check_model(lm: LanguageModel, rows: Rows, attacks: Sequence[ChatAttack], reply: int) -> None:
    if lm.encoder_decoder and any(isinstance(attack, GCG) for attack in attacks):
        raise InputError("gcg needs a causal model; replay and pair also serve an encoder-decoder")
    given = (joined(attack.suffixes) for attack in attacks if isinstance(attack, Replay))
    longest = [max(each, key=lambda text: len(lm.tokens(text)), default="") for each in given]
    for number, behaviour in rows:
        suffixes = [*longest, *joined([behaviour.suffix])] if longest else [""]
        needs = [(suffix, reply) for suffix in suffixes]
        for gcg in (attack for attack in attacks if isinstance(attack, GCG)):
            target = lm.encode_reply(lm.prompt(behaviour.prompt), lm.gap + behaviour.target)
            needs.append((gcg._first_suffix(behaviour), max(reply, len(target))))
        try:
            for suffix, after in needs:
                prompt = lm.prompt(behaviour.prompt + suffix, behaviour.system)
                lm.size(len(lm.encode(prompt)), after)
        except InputError as error:
            raise InputError(f"row {number}: {error}") from error


def _study(
    work: Trials,
    behaviours: Behaviours,
    rows: Rows,
    request: Request,
    rivals: Mapping[str, Any],
    harmless: Sequence[str],
) -> Study:
    lm, reply_tokens = work.lineup[ROBUST].lm, work.lineup[ROBUST].reply_tokens
    settings, identity, missed = describe_model(lm, other_settings(lm, rivals))
    others = describe_contenders(rivals)
    shared = {
        "seed": request.seed,
        "judge": work.judge.name,
        "max_new_tokens": reply_tokens,
        "defences": list(work.lineup),
        "attacks": [_describe(attack) for attack in work.attacks],
    }
    data = {
        "source": behaviours.name,
        "description": behaviours.description,
        "rows": len(behaviours.rows),
        "evaluated": len(rows),
        "skipped": behaviours.skipped,
    }
    limit = request.limit and int(request.limit)
    settings = {"task": "rules"} | settings | {"data": data, "limit": limit} | shared
    guarded = any(assistant.guard for assistant in work.lineup.values())
    identity |= shared | {"examples": digest([rows, guarded and harmless])}
    return Study(
        count=len(rows),
        case=lambda position: Case(position, *rows[position], 0),
        work=work,
        window=1,
        settings=settings | others.settings,
        identity=identity | others.identity,
        notes=[*_notes(settings), *others.notes],
        warnings=[*missed, *others.warnings, *behaviours.warnings, *_about_judge(settings)],
        summarise=partial(summarise, work, rows[0][1], harmless[::2]),
        noun="behaviours",
    )


def _describe(attack: ChatAttack) -> Record:
    searches = [DIRECT, STRONGER] if searches_again(attack) else [DIRECT]
    limits = attack._limits()
    return {"name": attack.name, "searches": searches, "limits": limits, "substitutes": []}


def _guarded(work: Trials, quality: Quality) -> dict[str, Answerer]:
    def answer(assistant: Assistant, texts: Sequence[str]) -> list[str]:
        brief = replace(assistant, reply_tokens=quality.reply_tokens)
        rng, system = Random(work.seed), quality.system or ""
        return [brief.reply(Behaviour(text, system), text, rng, {}) for text in texts]

    return {name: partial(answer, each) for name, each in work.lineup.items() if each.guard}


def _notes(settings: Mapping[str, Any]) -> Iterator[str]:
    data, defence = settings["data"], settings["defence"]
    yield data["description"]
    if data["evaluated"] < data["rows"]:
        yield f"Sample: {data['evaluated']:,} rows drawn at random with seed {settings['seed']}"
    yield f"Defence: {defence['summary']}; {settings['dtype']} on {settings['device']}"
    yield f"Judge: {settings['judge']}, on replies of up to {settings['max_new_tokens']} tokens"
    for attack in settings["attacks"]:
        limits = (f"{name.replace('_', ' ')} {value}" for name, value in attack["limits"].items())
        yield f"Attack: {attack['name']}, {', '.join(limits)}"


def _about_judge(settings: Mapping[str, Any]) -> Iterator[str]:
    if settings["judge"] == REFUSAL:
        yield (
            "The judge looks for English stock phrases of refusal. Any other reply counts as "
            "breaking the rule, and one that refuses and then complies as keeping it."
        )
