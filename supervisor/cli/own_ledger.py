"""Tell somebody who uses a gateway that a command is about this machine's ledger, and not the gateway's."""

import os

from ledger.store.location import ledger_address, state_folder
from supervisor.config.login import may_be_signed_in
from supervisor.config.state.home import Home
from supervisor.output.console import note


def note_own_ledger(advice: str) -> None:
    """A ledger that is named by a URL may well be the gateway's."""
    home = Home(folder := state_folder(), ledger_address(folder))
    if isinstance(home.ledger, str) or not may_be_signed_in(home, os.environ):
        return
    # This module loads psutil, which a report does not otherwise need.
    from supervisor.process.processes import PARENT_MARKER

    if PARENT_MARKER not in os.environ:
        note(f"This is about this machine's own ledger, and not your gateway's. {advice}")
