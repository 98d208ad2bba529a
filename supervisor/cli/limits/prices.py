"""`tallygate prices`."""

from decimal import Decimal
from typing import Any

import click

from ledger.errors import InvalidError, NotFoundError
from ledger.rules.money import dollars_text
from meter.pricing.prices import at_tier
from meter.pricing.rates import KINDS, NO_RATES, OwnRates
from supervisor.cli.inputs import json_option, parse_option
from supervisor.cli.limits.discount import discount
from supervisor.cli.own_ledger import note_own_ledger
from supervisor.config.planning import prices
from supervisor.config.registry.stored import write_rates
from supervisor.config.settings import values
from supervisor.config.state.home import Home
from supervisor.output.console import note, printable, say, say_json
from supervisor.output.tables import say_table
from supervisor.output.usage import plural

_tier_option = click.option(
    "--tier", metavar="NAME", default="", help="Only for this service tier or speed, such as priority."
)


@click.group()
def command() -> None:
    """Explain and change prices, and price the calls that lacked one."""
    note_own_ledger("A gateway takes its rates and discounts from its team file.")


command.add_command(discount)


@command.command()
@click.argument("model")
@click.option(
    "--provider", metavar="ID|URL", default="", help="Whose price list. Default: the model's maker's."
)
@click.option(
    "--agent", metavar="NAME", help="As this registered agent's calls are priced, with its cost.rate.*."
)
@json_option
def show(model: str, provider: str, agent: str | None, as_json: bool) -> None:
    """Explain a model's rates, and where they come from."""
    facts = prices.explain(Home.open(), values.label(model), provider.strip(), agent)
    if as_json:
        say_json(facts)
        return
    say(printable(f"{facts['model']} is priced by {facts['source']}.\n"))
    rows = [*map(_row, facts["rates"]), *(_row(rate, "assumed") for rate in facts["assumed_rates"])]
    say_table(("UNIT", "DOLLARS", "PER", "WHEN"), rows, ("DOLLARS", "PER"))
    if facts["discount"]:
        say(f"\nThese are list prices. Your discount takes {facts['discount']} off them.")
    if facts["context_window"]:
        say(f"\nContext window: {facts['context_window']:,} tokens.")
    say(
        "Any other kind of token is billed as input or output. A price that a reply states comes "
        "first,\nand cost.rate.* before that."
    )


@command.command("set")
@click.argument("model")
@click.option("--like", metavar="MODEL", help="A listed model, whose rates fill in those that you leave out.")
@click.option("--input", metavar="DOLLARS", help="Per million input tokens.")
@click.option("--output", metavar="DOLLARS", help="Per million output tokens.")
@click.option("--cached", metavar="DOLLARS", help="Per million cache reads.")
@click.option("--cache-write", metavar="DOLLARS", help="Per million cache writes.")
@click.option("--cache-write-1h", metavar="DOLLARS", help="Per million cache writes that last an hour.")
@click.option(
    "--rate",
    "others",
    multiple=True,
    metavar="UNIT=DOLLARS",
    help="Any other unit, per million tokens or per thousand uses, like web_searches=10. Repeatable.",
)
@_tier_option
def set_rates(model: str, like: str | None, others: tuple[str, ...], tier: str, **given: str | None) -> None:
    """Store your own rates for a model. They apply from the next call.

    A rate that you leave out keeps its proportion to the others, as in the price data.

    \b
      tallygate prices set my-deployment --like claude-sonnet-4-6
      tallygate prices set my-model --input 4 --output 20 --cached 0.40
    """
    kinds = {
        kind: parse_option(f"--{kind.replace('_', '-')}", values.rate, text)
        for kind, text in given.items()
        if text is not None
    }
    for kind, rate in (parse_option("--rate", _unit_rate, text) for text in others):
        if kinds.setdefault(kind, rate) != rate:
            raise InvalidError(f"The rate for {kind} is given twice. Keep one of them.")
    rates = OwnRates.of(kinds, "" if like is None else parse_option("--like", values.label, like))
    guessed = prices.store(Home.open(), values.label(model), _tier(tier), rates)
    note(
        f"Stored the rates for {model.strip()}. To price the calls that lacked them: tallygate prices reprice"
    )
    if guessed:
        note(
            "The rate of its cache reads is not known, so they count at half the input rate and are marked. "
            "To make them exact, add --cached or --like."
        )


@command.command()
@click.argument("model")
@_tier_option
def remove(model: str, tier: str) -> None:
    """Remove your own rates for a model."""
    name = at_tier(values.label(model), _tier(tier))
    if not write_rates(Home.open(), name, NO_RATES):
        raise NotFoundError(f"You have stored no rates for {name}.")


@command.command()
@click.argument("model", required=False)
@json_option
def reprice(model: str | None, as_json: bool) -> None:
    """Price the past calls that lacked a rate, of one model or of all. Each gets a correction."""
    from supervisor.metering import discounts, repricing

    done = repricing.reprice(Home.open(), None if model is None else values.label(model))
    if (corrected := discounts.correct_past_calls(Home.open())).calls:
        note(discounts.corrected_text(corrected))
    if as_json:
        say_json(done.as_json())
        return
    before, after = dollars_text(done.before_nanos), dollars_text(done.after_nanos)
    say(f"Repriced {plural(done.calls, 'call')}" + (f", from {before} to {after}." if done.calls else "."))
    if done.lacking:
        note(
            f"A rate is still missing for {plural(done.lacking, 'call')}. "
            "See model and price_gaps in: tallygate calls --json"
        )


@command.command()
@click.option("--url", help="Where to get it, in the place of genai-prices' own feed.")
def update(url: str | None) -> None:
    """Download the current price data. Every engine on the ledger uses it from its next call."""
    models = prices.update(Home.open(), None if url is None else parse_option("--url", values.url, url))
    note(f"Stored the prices of {models:,} models.")


def _tier(text: str) -> str:
    return text and parse_option("--tier", values.name, text).lower()


def _unit_rate(text: str) -> tuple[str, Decimal]:
    """The unit may be spelt as `prices show` prints it."""
    name, equals, dollars = text.partition("=")
    name = "_".join(name.lower().replace("-", " ").split())
    kind = next(
        (kind for kind, unit in KINDS.items() if name in (kind, unit, unit.removesuffix("_tokens"))), None
    )
    if kind is None or not equals:
        raise InvalidError(f"Write it as UNIT=DOLLARS. The units are {', '.join(sorted(KINDS))}.")
    return kind, values.rate(dollars)


def _row(rate: dict[str, Any], remark: str = "") -> list[str]:
    tier = f"input over {rate['above_input_tokens']:,}" if rate["above_input_tokens"] else None
    return [
        rate["unit"].replace("_", " "),
        f"${rate['usd']}",
        f"{rate['per']:,}",
        ", ".join(filter(None, (rate["variant"], tier, remark))),
    ]
