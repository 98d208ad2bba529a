"""`tallygate ui`."""

import asyncio
import os
import sys
import threading
import webbrowser

import click

from supervisor.cli.inputs import zone_option
from supervisor.cli.run_options import run_loop
from supervisor.config.registry.stored_prices import list_prices
from supervisor.config.settings import values
from supervisor.config.state.home import Home
from supervisor.output.console import note, say
from supervisor.reports.ui.pages import Pages
from supervisor.reports.ui.server import serving
from supervisor.runs.signals import on_interrupt


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65_535), default=0, help="The port on 127.0.0.1. Default: a free one."
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@zone_option
def command(port: int, no_browser: bool, tz: str) -> None:
    """See in the browser who spent what, and who is blocked. The pages can change nothing."""
    show(Home.open(), values.timezone(tz), port, not no_browser)


def show(home: Home, timezone: str, port: int = 0, opens_browser: bool = True) -> None:
    async def serve(pages: Pages) -> None:
        interrupt = asyncio.Event()
        on_interrupt(interrupt.set)
        async with serving(pages, port) as url:
            say(url)
            sys.stdout.flush()
            note("Keep this address to yourself: its token opens the pages. Press Ctrl-C to stop.")
            # Without a desktop, the browser would be one that takes over the terminal.
            has_desktop = sys.platform == "darwin" or not {
                "DISPLAY",
                "WAYLAND_DISPLAY",
                "BROWSER",
            }.isdisjoint(os.environ)
            if opens_browser and has_desktop:
                threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
            await interrupt.wait()

    # A ledger that is opened only to be read, before it exists, would never show the first run.
    home.database().close()
    with home.database(only_reads=True) as database:
        run_loop(serve(Pages(database, timezone, list_prices(home))))
