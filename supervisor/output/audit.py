"""An entry of the audit trail as one line of text."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from supervisor.output.console import printable

_EMPTY: tuple[object, ...] = (None, "", {})


def audit_line(entry: Mapping[str, Any], zone: str) -> str:
    before, after = entry["before"] or {}, entry["after"] or {}
    changes = [
        f"{field} {_text(before.get(field))} -> {_text(after.get(field))}"
        if entry["before"] is not None and entry["after"] is not None
        else f"{field} {_text((before | after)[field])}"
        for field in before | after
        # A key with a role has an empty agent, and may have no labels.
        if before.get(field) != after.get(field)
        and any(each.get(field) not in _EMPTY for each in (before, after))
    ]
    at = datetime.fromisoformat(entry["at"]).astimezone(ZoneInfo(zone))
    who = f"{entry['actor']} from {entry['origin']}"
    line = f"{at:%Y-%m-%d %H:%M:%S %Z}  {who}  {entry['action']} {entry['subject']}"
    line += f" ({entry['key_name']})" if entry["key_name"] else ""
    # A value with a line break must not look like a second entry.
    return printable(f"{line}: {'; '.join(changes)}" if changes else line).replace("\n", "\\n")


def _text(value: Any) -> str:
    if value is None:
        return "none"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
