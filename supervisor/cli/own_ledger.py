"""Tell somebody who uses a gateway that a command is about this machine's ledger, and not the gateway's."""

import os

from ledger.store.location import ledger_address, state_folder
from supervisor.config.login import may_be_signed_in
from supervisor.config.state.home import Home
from supervisor.metering.status.client import PARENT_MARKER
from supervisor.output.console import note


def note_own_ledger(advice: str) -> None:
    """A ledger that is named by a URL may well be the gateway's."""
    home = Home(folder := state_folder(), ledger_address(folder))
    if (
        not isinstance(home.ledger, str)
        and PARENT_MARKER not in os.environ
        and may_be_signed_in(home, os.environ)
    ):
        note(f"This is about this machine's own ledger, and not your gateway's. {advice}")
