"""`/tallygate/me`: what a key or a run has used, and the budgets over it."""

from contextlib import suppress
from typing import Any

from aiohttp import web
from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from ledger.errors import UnwritableError
from ledger.queries.reports import report
from ledger.queries.selection import Selection
from ledger.rules.admission import Refusal, waits_for_top_up
from ledger.rules.windows import timestamp_text
from ledger.store.stored_budgets import standings
from ledger.transactions.keys import key_of_run
from meter.charging.proxy_replies import ProxyReply, ProxyReplyError
from meter.proxy.run_meter import RunMeter
from meter.transport.upstream import LABELS_HEADER
from supervisor.metering.service import MeteringService
from supervisor.output.budget_json import standing_json
from supervisor.output.console import SCHEMA_VERSION

FLUSH_WAIT_S = 2.0


async def serve_usage(
    metering: MeteringService, meter: RunMeter, request: web.BaseRequest
) -> web.StreamResponse:
    if request.method not in ("GET", "HEAD"):
        return web.Response(status=405, headers={"Allow": "GET, HEAD"})
    config = meter.config()
    account = config.account
    if labels := ",".join(request.headers.getall(LABELS_HEADER, ())):
        # The labels that a run adds to its calls may bring budgets of their own.
        account = meter.labelled.of(account, labels)

    def read(connection: Connection) -> dict[str, Any]:
        now_ms = metering.database.now_ms(connection)
        over = standings(connection, account, now_ms)
        budgets = {
            "budgets": list(map(standing_json, over)),
            "waits": any(
                waits_for_top_up([Refusal("exhausted", each)], config.policy.breach_action) for each in over
            ),
        }
        if request.query.get("only") == "budgets":
            return budgets
        key = key_of_run(connection, account.run)
        return {
            "schema_version": SCHEMA_VERSION,
            "agent": account.agent,
            "run": account.run,
            "key": key
            and {
                "name": key.name,
                "state": key.state(now_ms),
                "expires_at": key.expires_ms and timestamp_text(key.expires_ms),
            },
            "usage": report(connection, Selection(run=account.run)).total.as_json(),
            **budgets,
        }

    await meter.let_endings_settle()
    with suppress(UnwritableError):
        # A call that has just ended may still be on its way to the ledger.
        await metering.writer.flush(FLUSH_WAIT_S, patient=False)
    try:
        return web.json_response(await metering.read(read), headers={"Cache-Control": "no-store"})
    except SQLAlchemyError:
        raise ProxyReplyError(ProxyReply.UNWRITABLE) from None
