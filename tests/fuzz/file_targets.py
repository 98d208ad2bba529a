"""What must hold of the readers of files that others write: transcripts, projects, bills and prices."""

import io
import json
from contextlib import redirect_stdout, suppress
from functools import cache
from unittest import mock

import msgspec

from ledger.errors import InvalidError
from ledger.store.database import Database
from meter.pricing.price_feed import parse_download
from meter.pricing.prices import Prices
from supervisor.config.settings import project_file, settings
from supervisor.reports.bills import views
from supervisor.reports.bills.compare import compared
from supervisor.reports.bills.exports import Export
from supervisor.reports.bills.json_exports import JsonExport, is_json
from supervisor.reports.bills.merge import merged
from supervisor.reports.transcripts import entries
from supervisor.reports.transcripts.matching import Match
from supervisor.reports.transcripts.readers.claude import CLAUDE
from supervisor.reports.transcripts.readers.codex import CODEX
from supervisor.reports.transcripts.readers.lines import File, Lines
from supervisor.reports.transcripts.readers.source import Transcript
from supervisor.reports.transcripts.valuation import Valuation
from tests.fuzz.harness import Target, check_storable, cut, scratch
from tests.fuzz.seeds import JSON_WORDS, VALUE_WORDS, encoded, words_in


@cache
def _valuation():
    return Valuation(Prices(), Prices())


def _calls_in(source, pieces):
    """The file grows by one piece between imports."""
    path, bookmarks, memory, calls = scratch() / "s.jsonl", {}, b"{}", []
    for count in range(1, len(pieces) + 1):
        size = path.write_bytes(b"".join(pieces[:count]))
        found = source.read(Transcript("t", [File("", path, size)]), bookmarks, memory, Lines())
        memory, calls = found.memory, calls + found.calls
    return calls


def check_transcripts(data):
    """Each call can be valued and stored, and the same are listed however often the file is imported."""
    for source in (CLAUDE, CODEX):
        calls = _calls_in(source, [data])
        listed = [
            {call.id for call in some if not call.is_unlisted}
            for some in (calls, _calls_in(source, cut(data)))
        ]
        assert listed[0] == listed[1]
        for call in calls:
            cost = _valuation().cost(source.provider, call)
            # The folders that an input names are not looked at.
            with mock.patch.object(entries, "git_labels", return_value={}):
                entry = entries.entry_of(source.agent, source.provider, Match(call), cost)
            assert all(type(figure) is int and 0 <= figure < 2**63 for figure in entry.sums)
            assert call.usage.cached_tokens <= call.usage.input_tokens
            details = entry.details
            check_storable(entry.run, call.model, *json.loads(entry.series.labels).values())
            check_storable(details.session, details.subagent, details.service_tier, details.request_id)
            assert msgspec.json.encode([entry.series, details])


_USERS_OWN = {
    "budget.dollars.per_run": "$5",
    "budget.tokens.daily": "1M",
    "loop.steps": "10",
    "plan.stop_at": "80%",
    "rate.calls_per_minute": "60",
}


def check_project(data):
    """A project's file is refused with InvalidError, or it loosens nothing that the user has set."""
    (path := scratch() / project_file.NAME).write_bytes(data)
    with suppress(InvalidError):
        for key, text in project_file.read(path).items():
            before = "a* b" if key.startswith("models.") else _USERS_OWN.get(key)
            if (after := project_file.tightened(key, before, text)) is None:
                continue
            value = settings.parsed(key, after)
            if key in _USERS_OWN:
                assert value < settings.parsed(key, before)
            elif key == "models.allow":
                assert value
                assert all(each.lower().startswith("a") or each.lower() == "b" for each in value)
            elif key == "models.deny":
                assert {"a*", "b"} <= set(value)
            elif key.startswith("labels."):
                check_storable(key, value)


@cache
def _empty_ledger():
    return Database(scratch() / "bills.db")


def check_bills(data):
    """An export in JSON or CSV is refused with InvalidError, or it can be compared and printed."""
    (path := scratch() / "bill").write_bytes(data)
    with suppress(InvalidError), redirect_stdout(io.StringIO()) as shown:
        export = JsonExport(path) if is_json(path) else Export(path, None)
        bill = merged([(export.origin, export)], (), (), None)
        bill.check()
        rows, notes, _ = compared(_empty_ledger(), bill)
        json.dumps(views.document(rows, [*export.notes, *notes], False), allow_nan=False)
        views.say_csv(rows)
        if bill.days:
            views.show(rows)
        assert "\x1b" not in shown.getvalue()


def check_price_list(data):
    """A download is refused with ValueError, or each of its models can be looked up."""
    try:
        providers = parse_download(data)
    except ValueError:
        return
    for model in (model for provider in providers for model in provider.models):
        assert model.is_match("m-1") in (True, False)


_AT = "2026-03-18T12:00:00Z"
_CLAUDE = {"timestamp": _AT, "sessionId": "s", "cwd": "/a", "gitBranch": "b", "uuid": "u"}
_USAGE = {"input_tokens": 9, "output_tokens": 2, "cache_read_input_tokens": 3, "service_tier": "standard"}
_REPLY = {"id": "m1", "model": "claude-haiku-4-5", "usage": _USAGE, "content": [{"id": "t", "name": "Read"}]}
_TOTAL = {"inputTokens": 50, "outputTokens": 9, "cacheReadInputTokens": 3, "cacheCreationInputTokens": 1}
_PASSES = {"iterations": [{"type": "advisor_message", "model": "m", "input_tokens": 4, "output_tokens": 1}]}
_COUNTS = {"input_tokens": 9, "output_tokens": 2, "cached_input_tokens": 3, "reasoning_output_tokens": 1}


def _codex(kind, /, **payload):
    return {"type": kind, "timestamp": _AT, "payload": payload}


def _lines(*documents):
    return b"\n".join(encoded(*documents)) + b"\n"


TRANSCRIPTS = [
    _lines(
        _CLAUDE | {"type": "assistant", "requestId": "r", "message": _REPLY},
        {"type": "user", "message": {"content": [{"tool_use_id": "t", "content": "a"}]}},
        {"type": "cost-state", "startTime": 1, "modelUsage": {"claude-haiku-4-5": _TOTAL}},
    ),
    _lines(
        _CLAUDE | {"type": "assistant", "agentId": "a", "message": _REPLY | {"usage": _USAGE | _PASSES}},
        _CLAUDE | {"type": "assistant", "requestSessionId": "p", "message": _REPLY | {"id": "m2"}},
    ),
    _lines(
        _CLAUDE | {"type": "attachment", "attachment": {"type": "model_call", "sent": {}, "came": _REPLY}}
    ),
    _lines(
        _codex("session_meta", id="s", cli_version="0.177.0", git={"repository_url": "https://a.test/b"}),
        _codex("turn_context", model="gpt-5"),
        _codex("response_item", type="function_call", name="shell", call_id="c", arguments="{}"),
        _codex("token_usage_record", response_id="r", usage=_COUNTS, service_tier="flex", thread_id="t"),
        _codex("compacted"),
    ),
    _lines(
        _codex("session_meta", id="s", cli_version="0.1.0", cwd="/a", git={"branch": "b"}),
        _codex("event_msg", type="thread_settings_applied", thread_settings={"model": "gpt-5"}),
        _codex("event_msg", type="token_count", info={"total_token_usage": {}, "last_token_usage": _COUNTS}),
    ),
]
PROJECTS = [
    b'[labels]\nteam = "a"\n[budget]\ndollars.per_run = "$2"\ntokens.daily = 9\nbreach_action = "stop"\n',
    b'models.allow = ["a-1", "b"]\nmodels.deny = "c*"\nloop.steps = 5\nloop.action = "block"\n',
    b'plan.stop_at = "50%"\nrate.calls_per_minute = 5\n',
]
_DAY = {"start_time": 1_773_792_000, "end_time": 1_773_878_400}
_ITEM = {"starting_at": "2026-03-18T00:00:00Z", "ending_at": "2026-03-19T00:00:00Z"}
_BILLED = {"model": "m", "uncached_input_tokens": 5, "output_tokens": 1, "cache_creation": {"a": 1}}
BILLS = [
    *encoded(
        {"data": [_DAY | {"results": [{"model": "m", "input_tokens": 5, "api_key_id": "k"}]}]},
        [_DAY | {"results": [{"line_item": "m, input", "amount": {"value": 0.5, "currency": "usd"}}]}],
        {"data": [_ITEM | {"results": [_BILLED]}], "has_more": False, "data_refreshed_at": "2026-04-01"},
        {"data": [_ITEM | {"cost": {"amount": "12.5"}, "group": {"model": "m", "workspace_id": "w"}}]},
        {"data": [{"date": "2026-03-18", "model": "a/m", "usage": 0.5, "requests": 1, "prompt_tokens": 5}]},
    ),
    b"start_time,end_time,amount_value,amount_currency,line_item\n"
    b'1773792000,1773878400,"0.5","usd","m, input"\n',
]
_MODEL = {
    "id": "m",
    "match": {"or": [{"equals": "m"}, {"regex": "^m-"}]},
    "prices": [{"prices": {"input_mtok": 1}, "constraint": {"start_date": "2026-01-01"}}],
    "price_variants": [{"when": {"a": "b"}, "prices": {"input_mtok": {"base": 1, "tiers": []}}}],
}
PRICE_LISTS = encoded([{"id": "p", "name": "P", "api_pattern": "a", "models": [_MODEL]}])
TARGETS = {
    "transcripts": Target(check_transcripts, TRANSCRIPTS, words_in(TRANSCRIPTS, *JSON_WORDS)),
    "project": Target(check_project, PROJECTS, VALUE_WORDS),
    "bills": Target(check_bills, BILLS, words_in(BILLS, *JSON_WORDS)),
    "price_list": Target(check_price_list, PRICE_LISTS, words_in(PRICE_LISTS, *JSON_WORDS)),
}
