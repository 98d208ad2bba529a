"""`python -m supervisor` is the `tallygate` command."""

from supervisor.cli import main

main()
