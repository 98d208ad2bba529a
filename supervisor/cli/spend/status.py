"""`tallygate status`. Inside a run, supervisor/__main__.py usually answers before this is imported."""

import os

import click

from ledger.errors import TallygateError, WrongStateError
from ledger.rules.budgets import Standing
from ledger.rules.key_format import KEY_PREFIX
from supervisor.cli.inputs import json_option
from supervisor.config.login import may_be_signed_in
from supervisor.config.planning import markers
from supervisor.config.settings.zones import usual_zone
from supervisor.config.state.home import Home
from supervisor.metering.status import client
from supervisor.output.console import note, say, say_json
from supervisor.output.status import status_json
from supervisor.process.processes import PARENT_MARKER
from supervisor.reports.today import status_of_today


def _at_gateway(home: Home) -> list[Standing]:
    has_key = any(each.strip().startswith(KEY_PREFIX) for each in os.environ.values())
    if not (has_key or may_be_signed_in(home, os.environ)):
        return []
    # Imported here to keep the command quick for those who have no gateway.
    from supervisor.host.usage_client import standings_at_gateway

    try:
        return standings_at_gateway()
    except TallygateError as error:
        note(f"The gateway's budgets are left out. {error}")
        return []


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Print what is spent, of which limit, and how much can still be used.

    Inside a run, the figures are that run's. Anywhere else, they are today's.
    """
    if marker := markers.marker().get(PARENT_MARKER):
        try:
            answer = client.ask(client.STATUS_PATH, marker=marker)
        except client.NoAnswerError:
            raise WrongStateError(
                "The run that this command is inside does not answer. It has ended, its ledger cannot be "
                "read, or a sandbox keeps this command from the network."
            ) from None
    else:
        home = Home.open()
        answer = status_json(status_of_today(home, usual_zone(), _at_gateway(home)))
    if as_json:
        say_json(answer)
    else:
        say(str(answer["line"]))
