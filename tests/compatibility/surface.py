"""List the public interface, a name a line. Run as a module, it writes the list to surface.txt."""

import dataclasses
import inspect
import json
import tempfile
from pathlib import Path

import click

import supervisor
from meter.metrics.families import FAMILIES, PREFIX, Timings
from meter.proxy.instruments import Instruments
from supervisor.cli import cli
from supervisor.config.settings.settings import SETTINGS
from supervisor.host.control_api import Control
from tests.compatibility import stored

PINNED = Path(__file__).with_name("surface.txt")


def commands(command=cli, path="tallygate"):
    """Each command with the words that name it."""
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def _command_line():
    for path, command in commands():
        required = [parameter.opts[-1] for parameter in command.params if parameter.required]
        yield f"command {path}, needing: {' '.join(required) or 'nothing'}"
        for option in command.params:
            if isinstance(option, click.Option) and not option.hidden:
                yield from (f"flag {path} {flag}{'' if option.is_flag else ' VALUE'}" for flag in option.opts)


def _python():
    for name in supervisor.__all__:
        kind = getattr(supervisor, name)
        yield f"python {name}"
        if issubclass(kind, Exception):
            yield f"exit {name} {kind.exit_code}"
        if dataclasses.is_dataclass(kind):
            yield from (f"python {name}.{field.name}" for field in dataclasses.fields(kind))
        for member in (
            member for member in vars(kind) if member == "__aiter__" or not member.startswith("_")
        ):
            if callable(function := getattr(kind, member)):
                parameters = [
                    each for each in inspect.signature(function).parameters.values() if each.name != "self"
                ]
                needed = " ".join(each.name for each in parameters if each.default is each.empty)
                yield f"python {name}.{member}(), needing: {needed or 'nothing'}"
                for place, each in enumerate(parameters):
                    where = "by name" if each.kind is each.KEYWORD_ONLY else f"at {place}"
                    yield f"python {name}.{member}({each.name}) {where}"
            else:
                yield f"python {name}.{member}"


def _fields(value, path):
    if isinstance(value, list):
        for item in value:
            yield from _fields(item, f"{path}[]")
    elif isinstance(value, dict):
        for name, item in value.items():
            yield f"{path}.{name}"
            yield from _fields(item, f"{path}.{name}")


def _json():
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        stored.lay_out(stored.HERE / "format-1", home)
        documents = stored.answers(home)
        agent = stored.scripted_agent.command(prompt=[["context", 1, 2]])
        for question, more in (("run -p hello", ["--", *agent]), ("key create coder", [])):
            documents[question] = [json.loads(stored.tallygate(home, *question.split(), "--json", *more))]
    for question, found in documents.items():
        for document in found:
            yield from _fields(document, f"json {question.partition(' -')[0]} ")


def surface():
    routes = Control(*[None] * 5).application().router.routes()
    return {
        *_command_line(),
        *_python(),
        *_json(),
        *(f"setting {key}" for key in SETTINGS),
        *(f"metric {PREFIX}{name} {{{labels}}}" for name, (labels, _) in FAMILIES.items()),
        *(f"metric {family.name}" for family in Timings(Instruments()).collect()),
        *(f"route {route.method} {route.resource.canonical}" for route in routes if route.method != "HEAD"),
    }


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(surface())))
