"""The MCP server from which Codex reads its footer, once a second. It gives the model no tool.

A custom footer replaces Codex's own, so this one has the usual items above the status.
"""

import json
import os
import sys
from typing import Any

from supervisor.metering.status.client import status_line

_URI = "ui://tallygate/status"
_STATE = "com.openai/codex-statusline-state"
_METHOD_NOT_FOUND = -32601
_TOOL = {
    "name": "status",
    "title": "Tallygate",
    "inputSchema": {"type": "object"},
    "_meta": {
        "ui": {"visibility": ["app"]},
        "openai/ui": {"entrypoints": [{"type": "statusline", "resourceUri": _URI}]},
    },
}
_ANSWERS: dict[str, object] = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}, "resources": {}},
        "serverInfo": {"name": "tallygate", "version": "1"},
    },
    "ping": {},
    "tools/list": {"tools": [_TOOL]},
    "resources/list": {"resources": []},
    "resources/templates/list": {"resourceTemplates": []},
}


def footer(thread: dict[str, Any], status: str) -> dict[str, object]:
    model, folder = _part(thread, "model"), str(_part(thread, "workspace").get("cwd") or "")
    home = os.path.expanduser("~")
    items = {
        "status-model": f"{model.get('display_name') or ''} {model.get('reasoning_level') or ''}".strip(),
        "status-path": f"~{folder.removeprefix(home)}" if f"{folder}/".startswith(f"{home}/") else folder,
        "status-thread": thread.get("name"),
    }
    pieces = [each for color, text in items.items() if text for each in (" · ", _text([text], color=color))]
    rows = [_text(pieces[1:], maxLines=1), _text([status], color="status-limit")]
    return {"type": "col", "props": {"gap": 0}, "children": rows}


def _part(value: Any, *path: str) -> dict[str, Any]:
    """The object at that path. It is empty if Codex has sent null, or anything else, in its place."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _text(children: list[Any], **props: object) -> dict[str, object]:
    return {"type": "text", "props": props, "children": children}


def _reply(request: dict[str, Any]) -> dict[str, object]:
    if request["method"] == "resources/read":
        thread = _part(request, "params", "_meta", _STATE, "thread")
        text = json.dumps(footer(thread, status_line()))
        return {"result": {"contents": [{"uri": _URI, "mimeType": "application/json", "text": text}]}}
    if request["method"] in _ANSWERS:
        return {"result": _ANSWERS[request["method"]]}
    return {"error": {"code": _METHOD_NOT_FOUND, "message": "Method not found"}}


def main() -> None:
    for line in sys.stdin.buffer:
        try:
            request = _part(json.loads(line))
        except (ValueError, RecursionError):
            continue
        if "id" in request and isinstance(request.get("method"), str):
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **_reply(request)}), flush=True)


if __name__ == "__main__":
    main()
