"""The `tallygate` command, which `python -m supervisor` also runs."""

import gc
import sys


def main() -> None:
    # A status line runs this on every redraw, so it must not wait for the imports of the other commands.
    if sys.argv[1:] in (["status"], ["status", "--json"]):
        from supervisor.metering.status.client import print_status

        if print_status(as_json="--json" in sys.argv):
            return
    # The collector is turned on again once the subcommand has been imported.
    gc.disable()
    from supervisor import cli

    cli.main()


if __name__ == "__main__":
    main()
