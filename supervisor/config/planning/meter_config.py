"""Turn a run's settings into the config that the meter holds its calls to."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ledger.rules.budgets import Account, labels_text
from ledger.rules.commands import RateLimit
from ledger.rules.scopes import Scope, agent_scope, label_scope, run_scope
from meter.policy.rules import Policy
from meter.pricing.prices import PriceList
from meter.pricing.rates import OwnRates
from meter.proxy.run_meter import MeterConfig
from meter.transport.credentials import CLAUDE_PLAN_PREFIX
from supervisor.config.planning.destinations import Destination
from supervisor.config.settings.settings import Settings

# The settings that a `MeterConfig` is made of.
METERED = ("budget.", "cost.", "labels.", "loop.", "model", "plan.", "rate.")


def meter_config_of(
    run: str,
    agent: str,
    settings: Settings,
    destinations: Sequence[Destination],
    labels: Mapping[str, str],
    parent: MeterConfig | None = None,
    environment: Mapping[str, str] = os.environ,
    limit_sources: Mapping[str, tuple[tuple[str, int], ...]] = {},
) -> MeterConfig:
    """A child keeps its `parent`'s labels and policy, and the prices of the upstreams that it inherits."""
    if parent:
        labels = {**labels, **json.loads(parent.account.labels)}
    person = settings["rate.person_label"]
    policy = _policy(
        settings, agent, label_scope(person, labels[person]) if person in labels else run_scope(run)
    )
    if parent:
        policy = policy.within(parent.policy)
    account = Account(
        run,
        agent,
        "",
        labels_text(labels),
        tuple(
            replace(each, sources=limit_sources.get(f"budget.{each.unit}.{each.window}", ()))
            for each in settings.budgets(agent, environment)
        ),
        parent.account if parent else None,
    )
    kinds = ("input", "output", "cached", "cache_write", "cache_write_1h")
    own = OwnRates.of({kind: rate for kind in kinds if (rate := settings[f"cost.rate.{kind}"]) is not None})
    bare = MeterConfig(
        account, None, PriceList(settings["cost.provider"] or "", own), settings["model"] or "", policy
    )
    named = {}
    for each in destinations:
        upstream, provider, url = each.upstream, each.provider, each.upstream.base_url
        prices = PriceList(each.prices or settings["cost.provider"] or url, own, url)
        if parent and each.is_inherited:
            theirs = parent.named[each.name]
            assert theirs.upstream
            upstream, provider, prices = theirs.upstream, theirs.account.provider, theirs.prices
        named[each.name] = bare._replace(
            account=replace(account, provider=provider), upstream=upstream, prices=prices
        )
    has_login = any(
        each.own_login or (each.upstream.key or "").startswith(CLAUDE_PLAN_PREFIX) for each in destinations
    )
    return next(iter(named.values()), bare)._replace(
        named=named, has_login=has_login or bool(parent and parent.has_login)
    )


def _policy(settings: Settings, agent: str, person: Scope) -> Policy:
    allowed = settings["models.allow"]
    rates = {
        agent_scope(agent): settings["rate.calls_per_minute"],
        person: settings["rate.calls_per_minute_per_person"],
    }
    return Policy(
        (allowed,) if allowed else (),
        settings["models.deny"],
        settings["loop.steps"],
        settings["loop.action"],
        tuple(RateLimit(scope, most) for scope, most in rates.items() if most),
        settings["budget.webhook"],
        settings["budget.breach_action"],
        settings["budget.wait"],
        settings["plan.stop_at"],
        settings["budget.contact"],
    )
