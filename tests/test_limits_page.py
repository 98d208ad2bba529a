"""The limits page gives the numbers that the source has."""

import re
from pathlib import Path

from ledger.rules.money import MAX_NANOS
from ledger.rules.plain_text import MAX_LABEL_CHARACTERS
from ledger.rules.usage import MAX_CALL_TOKENS
from ledger.writer.hold_requests import MAX_WAIT_MS
from meter.charging.prompts import MAX_IMAGES
from meter.charging.replies import MAX_DOCUMENT_BYTES
from meter.metrics.ledger_metrics import MAX_AGENT_MODELS, MAX_SCOPES
from meter.metrics.ledger_metrics import MAX_AGENTS as LEDGER_METRICS_MAX_AGENTS
from meter.policy.labels import MAX_CALL_LABELS, MAX_LABEL_SETS
from meter.proxy.exchange import MAX_SILENCE_S, MAX_UNREAD_S
from meter.proxy.listener import IDLE_CLIENT_S
from meter.proxy.server import MAX_OPEN_CALLS
from meter.transport import bodies
from meter.transport.bodies import MAX_BODY_BYTES, MAX_BODY_WAIT_S
from meter.transport.client import CONNECT_WAIT_S, MAX_HEADER_BYTES
from meter.transport.cloud_credentials import CREDENTIAL_WAIT_S
from meter.transport.relay import MAX_ERROR_BYTES
from meter.wire.json_values import MAX_VALUES
from meter.wire.multipart import MAX_PARTS
from meter.wire.sse import MAX_EVENT_BYTES
from meter.wire.usage_lines import MAX_LINE_BYTES as USAGE_LINES_MAX_LINE_BYTES
from supervisor.cli.inputs import MAX_PROMPT_BYTES
from supervisor.cli.limits.secret import MAX_SECRET_BYTES
from supervisor.config.presets.agent_config import MAX_CONFIG_BYTES
from supervisor.config.settings.settings import MAX_LABELS, MAX_UPSTREAMS
from supervisor.config.settings.values import (
    MAX_DURATION_S,
    MAX_PORTS,
    MAX_RATE_DOLLARS,
    MAX_TOKENS,
)
from supervisor.config.state.toml_files import MAX_FILE_BYTES
from supervisor.host.admin.printing import COMMAND_WAIT_S
from supervisor.host.control_api import MAX_REQUEST_BYTES
from supervisor.host.job_files import MAX_JOBS_KEPT
from supervisor.host.sign_on.rules import MAX_RULES
from supervisor.host.team.tables import MAX_AGENTS
from supervisor.metering.nested.server import MAX_DEPTH, MAX_LIVE_RUNS
from supervisor.metering.run_metering import SETTLE_WAIT_S
from supervisor.metering.webhooks import MAX_PENDING
from supervisor.process.lines import MAX_LINE_BYTES
from supervisor.process.logs import MAX_FILE_BYTES as LOGS_MAX_FILE_BYTES
from supervisor.reports.bills.json_exports import MAX_JSON_BYTES
from supervisor.reports.explain.explanation import MAX_MISSES
from supervisor.reports.page import LATEST_RUNS, MAX_ROWS
from supervisor.reports.ui.run_page import MAX_EXPLAINED_CALLS
from supervisor.runs.acp.turn import MAX_TEXT_CHARACTERS
from supervisor.runs.conversation import MAX_PROMPT_CHARACTERS
from supervisor.runs.fence.fence import MAX_BLOCKED_PLACES
from supervisor.runs.fence.forwarder import MAX_CONNECTIONS
from supervisor.runs.task import MAX_RUN_LOGS

PAGE = (Path(__file__).parents[1] / "docs" / "limits.md").read_text()
UNITS = {"": 1, "s": 1, "days": 86_400, "KiB": 2**10, "MiB": 2**20, "$": 10**9}
LIMITS = {
    "A request's body, as sent and unpacked": MAX_BODY_BYTES,
    "JSON values in a metered request": MAX_VALUES,
    "Images in a request": MAX_IMAGES,
    "Time to send a body": MAX_BODY_WAIT_S,
    "Silence while a body is sent": bodies.MAX_BODY_SILENCE_S,
    "Large bodies of one run or key at once": bodies.ROOM_BYTES,
    "Large bodies of one process at once": bodies.MAX_HELD_BYTES,
    "Parts of a form, under a list of models": MAX_PARTS,
    "Wait for a cloud's credentials": CREDENTIAL_WAIT_S,
    "An error reply, in which the key is masked": MAX_ERROR_BYTES,
    "A client that reads none of its reply": MAX_UNREAD_S,
    "A URL, or one header": MAX_HEADER_BYTES,
    "Open calls of one process": MAX_OPEN_CALLS,
    "Wait for room that other calls hold": MAX_WAIT_MS // 1_000,
    "Wait to connect to the upstream": CONNECT_WAIT_S,
    "An idle client connection": IDLE_CLIENT_S,
    "Labels in one call's header": MAX_CALL_LABELS,
    "Different sets of such labels, for one run or key": MAX_LABEL_SETS,
    "A reply that is not streamed": MAX_DOCUMENT_BYTES,
    "One event of a stream": MAX_EVENT_BYTES,
    "One token count, in either tier": MAX_CALL_TOKENS,
    "Silence from the upstream": MAX_SILENCE_S,
    "Wait for open calls when a run ends": SETTLE_WAIT_S,
    "A prompt, in characters": MAX_PROMPT_CHARACTERS,
    "A prompt on stdin": MAX_PROMPT_BYTES,
    "An ACP line": MAX_LINE_BYTES,
    "A turn's text, in characters, with 64 for each chunk": MAX_TEXT_CHARACTERS,
    "A usage line": USAGE_LINES_MAX_LINE_BYTES,
    "Depth of nested runs": MAX_DEPTH,
    "Live runs inside one outermost run": MAX_LIVE_RUNS,
    "Open connections out of one fence": MAX_CONNECTIONS,
    "Blocked hosts in a result": MAX_BLOCKED_PLACES,
    "A limit in dollars": MAX_NANOS,
    "A limit in tokens": MAX_TOKENS,
    "A rate, in dollars per million tokens": MAX_RATE_DOLLARS,
    "A duration": MAX_DURATION_S,
    "Labels of an agent": MAX_LABELS,
    "Upstreams of an agent": MAX_UPSTREAMS,
    "Ports in `fence.ports`": MAX_PORTS,
    "Agents in a team's file": MAX_AGENTS,
    "A label's value, in characters": MAX_LABEL_CHARACTERS,
    "A secret on stdin": MAX_SECRET_BYTES,
    "A file of settings, secrets, prices or a team": MAX_FILE_BYTES,
    "A control request": MAX_REQUEST_BYTES,
    "Kept jobs": MAX_JOBS_KEPT,
    "Kept log files of single runs": MAX_RUN_LOGS,
    "An agent's log file": LOGS_MAX_FILE_BYTES,
    "Pending webhook deliveries": MAX_PENDING,
    "An agent's own configuration file": MAX_CONFIG_BYTES,
    "Rules of `[oidc]`": MAX_RULES,
    "Time for a report through the admin API": COMMAND_WAIT_S,
    "Agents in metrics": LEDGER_METRICS_MAX_AGENTS,
    "Pairs of agent and model in metrics": MAX_AGENT_MODELS,
    "Budget scopes in metrics": MAX_SCOPES,
    "A bill in JSON": MAX_JSON_BYTES,
    "Rows in an HTML report": MAX_ROWS,
    "Runs whose verdicts an HTML report counts": LATEST_RUNS,
    "Calls that a run's page in `ui` explains": MAX_EXPLAINED_CALLS,
    "Cache misses that `explain` lists": MAX_MISSES,
}


def test_the_page_gives_the_numbers_in_the_source():
    rows = re.findall(r"(?m)^\| ([^|]+) \| (\$?)([\d,]+) ?(\w*) \|", PAGE)
    assert {
        title: int(number.replace(",", "")) * UNITS[sign + unit] for title, sign, number, unit in rows
    } == LIMITS
