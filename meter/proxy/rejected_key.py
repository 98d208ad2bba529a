"""Notice that a provider has rejected the key that a gateway holds, and tell its caller and its operator.

Relayed as it is, such a reply would tell the caller that their own key is wrong.
"""

import re
import time

from ledger.rules.commands import RecordEvent
from meter.charging.proxy_replies import ProxyReply, ProxyReplyError
from meter.proxy.run_meter import MeterConfig
from meter.proxy.state import ProxyState
from meter.transport.relay import Relay
from meter.transport.upstream import Upstream

# While calls keep failing, there is one event in each such time, which keeps the alert firing.
EVENT_EVERY_S = 600
# Google and xAI answer a bad key with 400, and AWS with 403. Those statuses have other causes too.
_WORDS = {
    400: re.compile(r'"reason":\s*"API_KEY_INVALID"|"error":\s*"Incorrect API key provided'),
    403: re.compile(
        r"UnrecognizedClientException|InvalidSignatureException|ExpiredTokenException"
        r"|security token included in the request is|Authentication failed: Please make sure your API Key"
    ),
}


async def is_rejection(relay: Relay) -> bool:
    if words := _WORDS.get(relay.status or 0):
        return bool(words.search(f"{relay.headers.get('x-amzn-ErrorType', '')} {await relay.error_text()}"))
    return relay.status == 401


def record_rejection(shared: ProxyState, config: MeterConfig, upstream: Upstream) -> None:
    """Many people may call at once, and the operator needs to hear of it only once."""
    period, whose = int(time.time()) // EVENT_EVERY_S, (config.account.agent, upstream.origin)
    if shared.key_rejections.get(whose) != period:
        shared.key_rejections[whose] = period
        shared.writer.submit(
            RecordEvent(config.account, "credential", upstream.origin, "block", period, config.policy.webhook)
        )


def rejection_reply(upstream: Upstream) -> ProxyReplyError:
    """A cloud's credential is fetched afresh after a rejection, so only then can another attempt succeed."""
    return ProxyReplyError(
        ProxyReply.KEY_REJECTED, headers={} if upstream.signer else {"x-should-retry": "false"}
    )
