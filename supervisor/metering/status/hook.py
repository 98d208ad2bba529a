"""The program that Claude Code and Codex run as a hook. It passes a notice to the model, if there is one.

At the end of a turn, it gives the status line to the user instead. With each prompt it also records the
session's transcript, from which the run can tell whether a model answered without the proxy.
"""

import json
import os
import sys
from contextlib import suppress

from supervisor.metering.status.client import NOTICE_PATH, NoAnswerError, ask, status_line

# How the notices begin.
WARNING = "Budget notice: the budget of this session is nearly used up"
ALL_CLEAR = "Budget notice: this session has enough budget again"
TAIL_BYTES = 2**20
# In the run's folder of shims, with one path on each line.
TRANSCRIPTS_FILE = ".transcripts"


def was_warned(transcript: str) -> bool:
    """Whether the last notice in a transcript is a warning, which its model would go on obeying."""
    try:
        with open(transcript, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            tail = file.read(TAIL_BYTES)
    except OSError:
        return False
    return tail.rfind(WARNING.encode()) > tail.rfind(ALL_CLEAR.encode())


def _record(transcript: str) -> None:
    with (
        suppress(OSError, KeyError),
        open(f"{os.environ['TALLYGATE_SHIMS']}/{TRANSCRIPTS_FILE}", "ab") as file,
    ):
        file.write(os.fsencode(f"{transcript}\n"))


def main() -> None:
    """A hook that fails would put an error in the session, so this one says nothing instead."""
    with suppress(NoAnswerError, ValueError, KeyError, TypeError, RecursionError):
        given = json.load(sys.stdin.buffer)
        event = given["hook_event_name"]
        if event == "Stop":
            print(json.dumps({"systemMessage": status_line()}))
            return
        transcript = given.get("transcript_path") if event == "UserPromptSubmit" else None
        transcript = transcript if isinstance(transcript, str) else None
        if transcript:
            _record(transcript)
        asked = {
            "conversation": f"{given.get('session_id')} {given.get('agent_id')}",
            "was_warned": bool(transcript and was_warned(transcript)),
        }
        if notice := ask(NOTICE_PATH, asked)["notice"]:
            print(json.dumps({"hookSpecificOutput": {"hookEventName": event, "additionalContext": notice}}))


if __name__ == "__main__":
    main()
