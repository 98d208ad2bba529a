"""Read the options that the user gave to an agent, and add a preset's to them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from supervisor.config.presets import launchers
from supervisor.config.presets.facts import Facts, Layer

_OVERRIDE_FLAGS = ("-c", "--config")


def with_layer(layer: Layer, given: Sequence[str], aliases: Mapping[str, Sequence[str]]) -> list[str]:
    """`given` with the layer's arguments added. What the user typed wins."""
    added, flags, keys = [], typed_flags(given), typed_overrides(given)
    for flag, value in layer.flags.items():
        if flags.isdisjoint([flag, *aliases.get(flag, ())]):
            added += [flag, value]
    for key, value in layer.overrides.items():
        if key not in keys:
            added += ["-c", f"{key}={_toml(value)}"]
    end = launchers.options_of(given).stop
    return [*given[:end], *added, *given[end:]]


def typed_flags(given: Sequence[str]) -> set[str]:
    return {word.partition("=")[0] for word in given[launchers.options_of(given)] if word.startswith("-")}


def subcommand(given: Sequence[str], with_values: Collection[str]) -> str | None:
    """The program's first word that is neither an option nor the value of one of those `with_values`."""
    words = iter(given[launchers.options_of(given)])
    for word in words:
        if word in with_values:
            next(words, None)
        elif not word.startswith("-"):
            return word
    return None


def typed_model(given: Sequence[str], facts: Facts) -> str | None:
    """The model that the user gave with the agent's own `--model` or `-c model=`."""
    aliases = facts.aliases
    flags = ["--model", *aliases["--model"]] if "--model" in aliases else []
    if (typed := last_value(given, flags)) is not None:
        return typed
    return typed_overrides(given).get("model") if facts.always and facts.always.overrides else None


def last_value(given: Sequence[str], flags: Collection[str]) -> str | None:
    return next((value for _, value in reversed(list(_values(given, flags)))), None)


def taken_out(given: Sequence[str], flag: str) -> tuple[list[str], str | None]:
    """The command without a flag, and the last value that the flag had."""
    command, found = list(given), list(_values(given, [flag]))
    for place, _ in reversed(found):
        del command[place]
    return command, found[-1][1] if found else None


def typed_overrides(given: Sequence[str]) -> dict[str, str]:
    pairs = (text.partition("=") for _, text in _values(given, _OVERRIDE_FLAGS))
    return {key.strip(): value.strip(" \"'") for key, equals, value in pairs if equals}


def _values(given: Sequence[str], flags: Collection[str]) -> Iterator[tuple[slice, str]]:
    """Each `--flag value`, `--flag=value`, `-f value` or `-fvalue`, with its place in the command."""
    options = launchers.options_of(given)
    for place in range(options.start, options.stop):
        word = given[place]
        name, equals, value = word.partition("=")
        if word in flags and place + 1 < options.stop:
            yield slice(place, place + 2), given[place + 1]
        elif equals and name in flags:
            yield slice(place, place + 1), value
        elif word[2:] and word[:2] in flags:
            yield slice(place, place + 1), word[2:]


def _toml(value: Any) -> str:
    import tomlkit

    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, dict):
        pairs = (f"{tomlkit.key(key).as_string()} = {_toml(each)}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    return str(tomlkit.item(value).as_string())
