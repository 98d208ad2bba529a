"""Apply a preset's merged layers to an agent's environment, and write the files that they name."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ledger.errors import InvalidError
from meter.wire.json_values import Document
from supervisor.config.presets import agent_config, arguments
from supervisor.config.presets.facts import Assignments, Layer
from supervisor.config.presets.templates import joined, merged
from supervisor.config.state.home import write_whole


def with_typed_files(layer: Layer, command: Sequence[str], folder: Path) -> tuple[Layer, list[str]]:
    """The layer with the user's own settings under each file that takes a flag, and the command without it.

    The agent reads such a flag only once, so theirs would push ours out. `folder` is the agent's.
    """
    rest, files = list(command), dict(layer.files)
    for name, file in layer.files.items():
        if file.flag:
            files[name] = replace(file, document=joined(typed_file(rest, file.flag, folder), file.document))
            rest, _ = arguments.taken_out(rest, file.flag)
    return replace(layer, files=files), rest


def typed_file(command: Sequence[str], flag: str, folder: Path) -> Document:
    """The JSON that the user gave with a flag, as text or as a file's name."""
    _, text = arguments.taken_out(command, flag)
    if text is None:
        return {}
    try:
        return (
            agent_config.parsed(text) if text.lstrip().startswith("{") else agent_config.read(folder / text)
        )
    except (OSError, ValueError):
        raise InvalidError(f"{flag} must be a JSON object, or a file that holds one.") from None


def variables(
    layer: Layer, given: Mapping[str, str], own: Document, proxy_url: str | None, folder: Path
) -> dict[str, str]:
    """`given` with the layer's variables. `own` is the user's configuration of the agent."""
    kept = {name: value for name, value in given.items() if name not in layer.unset}
    result = {**layer.default_env, **kept, **layer.env}
    for name, (text, joint) in layer.prepend.items():
        result[name] = joint.join(filter(None, [text, given.get(name)]))
    for name, (text, joint) in layer.append.items():
        result[name] = joint.join(filter(None, [given.get(name), text]))
    for name, ours in layer.json.items():
        theirs = json_in(given, name)
        if proxy_url and proxy_url in given.get(name, ""):
            # The user has routed the agent by hand, and knows better.
            ours, theirs = theirs, {key: value for key, value in ours.items() if key == "permission"}
        result[name] = json.dumps(merged(theirs, ours))
    if rules := layer.rules:
        theirs = json_in(given, rules.variable)
        whole = own.get(rules.key, {})
        whole = merged(whole if isinstance(whole, dict) else {"*": whole}, theirs)
        result[rules.variable] = json.dumps(theirs | {t: _asking(whole, t) for t in rules.tools})
    for name, file in layer.files.items():
        path = folder / f"{name.lower()}.json"
        write_whole(path, json.dumps(merged(_first_of(file.over), file.document)).encode(), durable=False)
        result[name] = str(path)
    for name, entries in layer.dotenv.items():
        whole = entries | _assignments(layer.assignments, entries, given, own)
        lines = (f"{key}={json.dumps(value)}\n" for key, value in whole.items())
        write_whole(folder / name, "".join(lines).encode(), durable=False)
    return result


def _assignments(
    place: Assignments | None, ours: Mapping[str, str], given: Mapping[str, str], own: Document
) -> dict[str, str]:
    """The user's own list of NAME=value, if they have one, with ours after it."""
    theirs = place and (given.get(place.variable) or own.get(place.key))
    if not place or not theirs:
        return {}
    if isinstance(theirs, str):
        theirs = agent_config.listed(theirs)
    kept = map(str, theirs if isinstance(theirs, list) else [theirs])
    return {place.variable: json.dumps([*kept, *(f"{name}={value}" for name, value in ours.items())])}


def json_in(environment: Mapping[str, str], name: str) -> Document:
    try:
        return agent_config.parsed(environment.get(name, ""))
    except ValueError:
        raise InvalidError(f"{name} does not hold a JSON object. Mend it, or unset it.") from None


def _first_of(paths: Sequence[str]) -> Document:
    """Ours takes this file's place, so one that cannot be read must not be passed over."""
    path = next(filter(os.path.exists, paths), None)
    try:
        return agent_config.read(Path(path)) if path else {}
    except (OSError, ValueError):
        raise InvalidError(f"{path} cannot be read as a JSON object. Mend it, or set preset=none.") from None


def _asking(rules: Any, tool: str) -> Any:
    """The user's rules for a tool, with all that they do not deny turned into a question."""
    if not isinstance(rules, dict):
        rules = {"*": rules}
    rule = rules.get(tool, rules.get("*"))
    if not isinstance(rule, dict):
        return "deny" if rule == "deny" else "ask"
    otherwise = {} if "*" in rule else {"*": rules.get("*")}
    return {pattern: "deny" if word == "deny" else "ask" for pattern, word in (otherwise | rule).items()}
