"""The labels that a single call carries in a header."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from urllib.parse import quote, unquote

from ledger.rules.budgets import Account, labels_text
from ledger.rules.plain_text import MAX_LABEL_CHARACTERS, NAME, is_one_line
from ledger.rules.scopes import EACH_VALUE, Scope, Unlabelled
from meter.charging.proxy_replies import ProxyReply, ProxyReplyError

MAX_CALL_LABELS = 8
MAX_LABEL_SETS = 1_000
# These say who the holder of a key is.
_IDENTITY = ("person", "team")


def header_for(labels: Mapping[str, str]) -> str:
    pairs = list(labels.items())[:MAX_CALL_LABELS]
    return ",".join(f"{quote(key)}={quote(value)}" for key, value in pairs)


def labels_in(header: str) -> dict[str, str]:
    """`KEY=VALUE`, with commas between, and percent escapes where they are needed. Raises ProxyReplyError."""
    labels: dict[str, str] = {}
    for pair in filter(str.strip, header.split(",")):
        key, _, value = (unquote(each).strip() for each in pair.partition("="))
        fits = 0 < len(value) <= MAX_LABEL_CHARACTERS and is_one_line(value) and value != EACH_VALUE
        if not (NAME.fullmatch(key) and fits) or len(labels) >= MAX_CALL_LABELS:
            raise ProxyReplyError(ProxyReply.BAD_LABELS)
        labels[key] = value
    return labels


class LabelledAccounts:
    """Those of one run or key. Each set of labels has sums of its own in the ledger, so they are bounded."""

    def __init__(self) -> None:
        # The labels that say who the caller is. A header cannot add one.
        self.reserved: Collection[str] = ()
        self.is_key = False
        # By labels and then by provider: the account that the labels were added to, and the result.
        self._accounts: dict[str, dict[str, tuple[Account, Account]]] = {}

    def of(self, account: Account, header: str) -> Account:
        """A label that the account has stays as it is."""
        carried = {key: value for key, value in labels_in(header).items() if key not in self.reserved}
        own = json.loads(account.labels)
        labels = labels_text(carried | own)
        if labels not in self._accounts and len(self._accounts) >= MAX_LABEL_SETS:
            raise ProxyReplyError(ProxyReply.TOO_MANY_LABELS)
        by_provider = self._accounts.setdefault(labels, {})
        base, labelled = by_provider.get(account.provider, (None, account))
        if base is not account:
            labelled = replace(account, labels=labels, lacking=self._lacking(account, carried.keys() - own))
            by_provider[account.provider] = (account, labelled)
        return labelled

    def _lacking(self, account: Account, added: Collection[str]) -> tuple[Scope, ...]:
        """Under a budget for each value of a label, every new value would otherwise bring more money.

        The holder of a key is trusted to name a task or a repository. An agent is trusted with no label.
        """
        whose = ("key", account.run) if self.is_key else ("agent", account.agent)
        return tuple(Unlabelled(each, *whose).scope for each in added if each in _IDENTITY or not self.is_key)
