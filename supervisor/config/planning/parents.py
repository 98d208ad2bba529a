"""What a nested run may use of the run that it is inside."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ledger.errors import InvalidError
from meter.transport.upstream import RUN_PATH, UPSTREAM_PATH, Upstream
from supervisor.config.planning.destinations import HIDDEN_URL, Destination
from supervisor.config.presets.providers import PROVIDERS
from supervisor.process.processes import PARENT_MARKER


class Parent(NamedTuple):
    """`origin` is where its engine's proxy listens."""

    run: str
    origin: str
    token: str
    is_fenced: bool
    destinations: Sequence[Destination]

    @property
    def url(self) -> str:
        return f"{self.origin}{RUN_PATH}{self.token}"

    def as_text(self, secrets: Sequence[str]) -> str:
        """It holds no key."""
        listed = [
            {
                "name": each.name,
                "url": HIDDEN_URL if any(s.rstrip("/") == url for s in secrets) else url.partition("?")[0],
                "provider": each.provider,
                "kind": each.kind and each.kind.id,
                "own_login": each.own_login,
                "is_named": each.is_named,
                "variables": each.variables,
            }
            for each in self.destinations
            for url in [each.upstream.base_url]
        ]
        return json.dumps(self._asdict() | {"destinations": listed}, separators=(",", ":"))

    def destination_at(self, url: str) -> Destination | None:
        """The upstream that a URL names, by its own address or by its address at the proxy."""
        bare = url.removesuffix("/v1")
        for index, each in enumerate(self.destinations):
            at_proxy = (each.url_under(self.url), *([] if index else [self.url]))
            if bare in (each.upstream.base_url.removesuffix("/v1"), *at_proxy):
                return each
        return None

    def handed_down(
        self, environment: Mapping[str, str], proxy_url: str, token: str, names: Sequence[str]
    ) -> dict[str, str]:
        """The variables that lead to this run, changed to lead to a child that has the upstreams `names`."""
        main = next(
            (each.url_under(proxy_url) for each in self.destinations[:1] if each.name in names[1:]), proxy_url
        )
        to_main = re.compile(f"{re.escape(self.url)}(?!{UPSTREAM_PATH})")
        return {
            name: to_main.sub(main, value).replace(self.token, token)
            for name, value in environment.items()
            if self.token in value
        }


def parent_in(environment: Mapping[str, str]) -> Parent | None:
    if not (text := environment.get(PARENT_MARKER)):
        return None
    try:
        fields = json.loads(text)
        destinations = [
            Destination(
                upstream=Upstream(each.pop("url")),
                kind=PROVIDERS.get(each.pop("kind")),
                is_inherited=True,
                **each,
            )
            for each in fields.pop("destinations")
        ]
        return Parent(**fields, destinations=destinations)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise InvalidError(
            f"{PARENT_MARKER} was not set by this release of Tallygate. "
            "Use the same release inside a run as outside."
        ) from None
