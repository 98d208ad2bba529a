"""Tell the user why budgets refused a call, and how to raise all of them in one step."""

import re
import shlex
from collections.abc import Iterable, Sequence

from ledger.rules.admission import Refusal
from ledger.rules.budgets import Budget, Standing, amount_text
from ledger.rules.money import NANOS_PER_DOLLAR
from ledger.rules.plans import PlanStop
from ledger.rules.windows import FOREVER, timestamp_text
from supervisor.output.budgets import budget_text, scope_options_text, scope_text
from supervisor.output.events import duration_text
from supervisor.output.plans import stop_text, stop_waiting_text

_HELD_FOR = {
    "window": "The call has a document or stored context that the provider did not count, so that figure "
    "allows for the model's whole context window.",
    "output": "The upstream does not keep to a limit on the reply's length, so that figure allows for the "
    "model's longest reply.",
    "passes": "The call may run a model more than once, as for a fallback or a compaction, so that figure "
    "allows for each time.",
}
_MAY_BE_EXTRA = (
    "The call is on a subscription, but it could be billed as extra usage, because the provider has not "
    "confirmed that extra usage and credits are off for the plan."
)
# A raise is advised for about this many more calls.
MORE_CALLS = 10


def refusal_text(refusal: Refusal | PlanStop) -> str:
    if isinstance(refusal, PlanStop):
        return stop_text(refusal)
    every = (refusal, *refusal.others)
    unpriced = [_unpriced_text(each) for each in every if each.reason == "unpriced"][:1]
    exhausted = [each for each in every if each.reason != "unpriced"]
    return "\n".join([*unpriced, _exhausted_text(exhausted)] if exhausted else unpriced)


def waiting_text(refusal: Refusal | PlanStop, wait_s: float) -> str:
    if isinstance(refusal, PlanStop):
        return stop_waiting_text(refusal, duration_text(round(1_000 * wait_s)))
    every, standing = (refusal, *refusal.others), refusal.standing
    sentences = [
        f"A call is waiting for up to {duration_text(round(1_000 * wait_s))}, because it does not fit: "
        f"{_spent_text(standing)}.",
        *_why_it_does_not_fit(refusal),
        *_reset_text(standing),
    ]
    advice = f"To let it go on{_for_more_calls(every)}, run in another terminal: {_going_on(every)}"
    return f"{' '.join(sentences)}\n{advice}"


def suggested_top_up(refusal: Refusal) -> int:
    """In the budget's unit. It pays for about ten more calls, if the cost of the run's calls is known."""
    return _rounded_up(_wanted_limit(refusal) - refusal.standing.budget.limit, refusal.standing.budget)


def room_to_resume(refusal: Refusal) -> int:
    """What a new run needs for about ten more calls, if its first one finds that the cache has expired."""
    miss = refusal.cache_saving_nanos if refusal.standing.budget.unit == "dollars" else 0
    return _rounded_up(_wanted_limit(refusal) - refusal.standing.spent + miss, refusal.standing.budget)


def project_edits(budget: Budget, limit: int) -> list[str]:
    """What must change in project files for a budget to have this limit. No option can do that."""
    line = f'"budget.{budget.unit}.{budget.window}" = "{amount_text(limit, budget.unit)}"'
    return [f"write {line} in {path}" for path, most in budget.sources if path and most < limit]


def needs_option(sources: Sequence[tuple[str, int]], limit: int) -> bool:
    """Whether anything other than a project's file keeps a budget with these sources below the limit."""
    return not sources or any(most < limit for path, most in sources if not path)


def ended_on_cut_text(budgets: Iterable[Budget]) -> str:
    files = {path for each in budgets for path, most in each.sources if path and most == each.limit}
    how = f"To raise it, edit {' and '.join(sorted(files))}" if files else "Give it a larger --budget"
    return (
        "The work ended on a reply that the budget had cut, so it is unfinished. "
        f"{how}, or raise a stored one with: tallygate budget set"
    )


def _unpriced_text(refusal: Refusal) -> str:
    cause = f"has no price, so the {budget_text(refusal.standing.budget)} cannot cover it"
    if not refusal.model:
        return (
            f"Usage that names no model {cause}. Add --set model=NAME, or set cost.rate.input and "
            "cost.rate.output."
        )
    if tiered := re.fullmatch(r"(\S+) (?:service_tier|speed)=(\S+)", refusal.unpriced):
        model, tier = tiered.groups()
        command = f"tallygate prices set {shlex.quote(model)} --tier {shlex.quote(tier)} --input N --output N"
        return f"The tier {tier} of the model {model} {cause}. To give it one, run: {command}"
    if " " in refusal.unpriced:
        return f"A call to {refusal.model} was refused: {refusal.unpriced} {cause}. A budget in tokens can."
    model = shlex.quote(refusal.unpriced or refusal.model)
    return (
        f"The model {model} {cause}. Check the name, or give it the rates of a listed model with: "
        f"tallygate prices set {model} --like LISTED_MODEL"
    )


def _exhausted_text(refusals: Sequence[Refusal]) -> str:
    first, *others = refusals
    standing, unit = first.standing, first.standing.budget.unit
    sentences = [f"Budget exhausted: {_spent_text(standing)}."]
    if standing.provisional:
        sentences.append(
            f"Of that, {amount_text(standing.provisional, unit)} is provisional: it is the most that some "
            "unfinished calls can cost, and it falls when their real figures come."
        )
    sentences += _why_it_does_not_fit(first)
    sentences += _reset_text(standing)
    for other in others:
        sentences += [f"Also too small: {_spent_text(other.standing)}.", *_reset_text(other.standing)]
    return " ".join([*sentences, _raising_advice(refusals)])


def _why_it_does_not_fit(refusal: Refusal) -> list[str]:
    return [*_what_it_needs(refusal), *([_MAY_BE_EXTRA] if refusal.may_be_extra else [])]


def _what_it_needs(refusal: Refusal) -> list[str]:
    room, unit = refusal.standing.room, refusal.standing.budget.unit
    if room <= 0 or not refusal.enough:
        return []
    least = amount_text(refusal.least, unit)
    if unit == "dollars" and refusal.cache_saving_nanos > refusal.least - room and not refusal.held_for:
        return [
            f"The other {amount_text(room, unit)} is set aside, because each call must be able to pay for a "
            f"cache miss, which for this conversation needs {least}, and compacting it frees most of that.",
            "Compacting takes one such call, and a new conversation takes none.",
        ]
    sentences = [
        f"A call is sent only if its input and a short reply fit in what is left, and this one needs {least}."
    ]
    if refusal.held_for in _HELD_FOR:
        sentences.append(_HELD_FOR[refusal.held_for])
    elif refusal.guessed:
        sentences.append("That figure is an upper bound, because the provider did not count the input.")
    return sentences


def _spent_text(standing: Standing) -> str:
    return f"{amount_text(standing.spent, standing.budget.unit)} spent of the {budget_text(standing.budget)}"


def _reset_text(standing: Standing) -> list[str]:
    return [] if standing.end_ms == FOREVER.end_ms else [f"It resets at {timestamp_text(standing.end_ms)}."]


def _raising_advice(refusals: Sequence[Refusal]) -> str:
    """The largest limits come last, so that of two commands for one limit the one that counts is enough."""
    wanted = sorted(((each.standing, _wanted_limit(each)) for each in refusals), key=lambda pair: pair[1])
    raised = [(each, shlex.quote(amount_text(limit, each.budget.unit))) for each, limit in wanted]
    limits = [(each.budget, limit) for each, limit in wanted if not each.budget.stored]
    own = [
        (budget, shlex.quote(amount_text(limit, budget.unit)))
        for budget, limit in limits
        if needs_option(budget.sources, limit)
    ]
    steps = [edit for budget, limit in limits for edit in project_edits(budget, limit)]
    if commands := _chained(_command(each.budget, amount) for each, amount in raised if each.budget.stored):
        steps.append(f"run: {commands}")
    scopes = list(dict.fromkeys(budget.scope for budget, _ in own))
    for scope in scopes:
        # Nested runs each have options of their own.
        whose = f" {scope_text(scope)}" if scopes[1:] else ""
        options = " ".join(_option(budget, amount) for budget, amount in own if budget.scope == scope)
        saved = "change that setting where it is saved, or " if "--set " in options else ""
        steps.append(f"{saved}run{whose} again with: {options}")
    what = "them all" if refusals[1:] else "it"
    advice = f"To raise {what}{_for_more_calls(refusals)}, {', and then '.join(steps)}"
    if any(each.run for each, _ in raised) and all(each.run or each.budget.stored for each, _ in raised):
        advice += f"\nWhile this run is still open, this lets it go on: {_going_on(refusals)}"
    elif all(each.budget.stored and each.end_ms != FOREVER.end_ms for each, _ in raised):
        advice += f"\nThis raises {'them' if refusals[1:] else 'it'} only for now: {_going_on(refusals)}"
    return advice


def _for_more_calls(refusals: Sequence[Refusal]) -> str:
    return " for about ten more calls" if all(each.likely for each in refusals) else ""


def _going_on(refusals: Sequence[Refusal]) -> str:
    """The commands that give a live run room. A top-up of a run reaches only its tightest budget."""

    def command(refusal: Refusal) -> str:
        standing, budget = refusal.standing, refusal.standing.budget
        more, limit = (
            shlex.quote(amount_text(each, budget.unit))
            for each in (suggested_top_up(refusal), _wanted_limit(refusal))
        )
        if standing.run and not budget.scope.model:
            change = f"set {limit}" if refusals[1:] else f"add {more}"
            return f"tallygate budget {change} --run {standing.run}"
        if not budget.stored:
            return f"tallygate budget add {more}"
        if unlabelled := budget.scope.unlabelled:
            is_key = unlabelled.kind == "key" and not budget.scope.model
            return (
                f"tallygate budget add {more} --run {unlabelled.name}" if is_key else _command(budget, limit)
            )
        if standing.run:
            return _command(budget, limit)
        return f"tallygate budget add {more} --window {budget.window} {scope_options_text(budget.scope)}"

    return _chained(map(command, sorted(refusals, key=_wanted_limit)))


def _wanted_limit(refusal: Refusal) -> int:
    """It leaves room for more calls. If no call was refused, it is twice the limit."""
    standing, budget = refusal.standing, refusal.standing.budget
    if not refusal.enough:
        return _rounded_up(max(2 * budget.limit, standing.spent + _rounded_up(1, budget)), budget)
    room = max(refusal.enough, refusal.least + MORE_CALLS * refusal.likely)
    return _rounded_up(standing.spent + room, budget)


def _rounded_up(amount: int, budget: Budget) -> int:
    step = NANOS_PER_DOLLAR // 100 if budget.unit == "dollars" else 1_000
    return -(-amount // step) * step


def _command(budget: Budget, amount: str) -> str:
    scope = budget.scope.for_each_value() if budget.scope.unlabelled else budget.scope
    return f"tallygate budget set {amount} --window {budget.window} {scope_options_text(scope)}"


def _option(budget: Budget, amount: str) -> str:
    if budget.window == "per_run":
        return f"--budget {amount}"
    return f"--set budget.{budget.unit}.{budget.window}={amount}"


def _chained(commands: Iterable[str]) -> str:
    return " && ".join(dict.fromkeys(commands))
