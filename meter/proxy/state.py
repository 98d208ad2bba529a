"""What all the calls of one proxy have in common."""

from dataclasses import dataclass, field
from typing import Protocol

from cachetools import TTLCache

from ledger.store.database import Database
from ledger.writer.writer import Writer
from meter.charging.account_defaults import AccountDefaults
from meter.charging.prompts import RecentCalls
from meter.charging.request_edits import LESSON_S, MAX_KNOWN_MODELS, KnownQuirks, ModelKey
from meter.charging.stored_contexts import StoredContexts
from meter.policy.conversations import Conversations
from meter.pricing.prices import Prices
from meter.proxy.instruments import Instruments
from meter.proxy.known_plans import KnownPlans
from meter.transport.bodies import BodyRoom
from meter.transport.client import UpstreamClient


class OutdatedError(Exception):
    """A request must be served again from its start, by the newest configuration. Nothing has been sent."""


class Configuration(Protocol):
    """The engine's copy of what is stored in the ledger, from which settings and prices are made."""

    @property
    def version(self) -> int: ...

    async def refresh(self) -> bool:
        """Gives False if the ledger cannot be read."""


@dataclass
class ProxyState:
    database: Database
    writer: Writer
    prices: Prices
    instruments: Instruments
    account_defaults: AccountDefaults = field(default_factory=AccountDefaults)
    configuration: Configuration | None = None
    client: UpstreamClient = field(default_factory=UpstreamClient)
    bodies: BodyRoom = field(default_factory=BodyRoom)
    recent: RecentCalls = field(default_factory=RecentCalls)
    conversations: Conversations = field(default_factory=Conversations)
    behaviour: KnownQuirks = field(default_factory=KnownQuirks)
    stored_contexts: StoredContexts = field(default_factory=StoredContexts)
    # By agent and upstream, the last period in which a rejection of the held key was recorded.
    key_rejections: dict[tuple[str, str], int] = field(default_factory=dict)
    # How often in a row the upstream has failed to count a model's input.
    failed_counts: TTLCache[ModelKey, int] = field(
        default_factory=lambda: TTLCache(MAX_KNOWN_MODELS, LESSON_S)
    )
    # The host takes no more connections, so a call that waits for a top-up must go to another.
    is_leaving: bool = False
    plans: KnownPlans = field(init=False)

    def __post_init__(self) -> None:
        self.plans = KnownPlans(self.database, self.writer)
