"""Inputs on which a parser once failed."""

import json

import pytest

from ledger.errors import InvalidError
from supervisor.metering.status import codex_footer, hook
from supervisor.reports.bills.exports import Export
from supervisor.reports.bills.json_exports import JsonExport
from supervisor.reports.bills.merge import merged
from supervisor.runs.fence.dns import DnsServer
from supervisor.runs.fence.rules import Rules
from tests.fuzz.gateway_targets import TOKENS, check_tokens
from tests.fuzz.run_targets import check_nested, output_of

COSTS = "start_time,end_time,amount_value,amount_currency,line_item\n"


def bill_of(export):
    return merged([(export.origin, export)], (), (), None)


@pytest.mark.parametrize("count", ["-1e999", "1e999990", "-5", "0.5", '"NaN"'])
def test_a_bill_in_json_with_a_count_that_is_none(tmp_path, count):
    (path := tmp_path / "bill.json").write_text(f'{{"date":"2026-03-18","usage":1,"prompt_tokens":{count}}}')
    with pytest.raises(InvalidError, match="item 1: A date or a figure cannot be read"):
        bill_of(JsonExport(path))


@pytest.mark.parametrize("amounts", [[10**11], [9 * 10**9] * 2], ids=["one line", "their sum"])
def test_a_bill_whose_figures_are_too_large_to_add_up(tmp_path, amounts):
    (path := tmp_path / "bill.csv").write_text(COSTS + "".join(f"2026-03-18,,{n},usd,a\n" for n in amounts))
    with pytest.raises(InvalidError, match="too large"):
        bill_of(Export(path, None))


def test_a_row_of_a_bill_that_ends_in_the_year_1(tmp_path):
    (path := tmp_path / "bill.csv").write_text(f"{COSTS}2026-03-18,0001-01-01,1,usd,a\n")
    assert [line.figures.cost_nanos for line in Export(path, None)] == [10**9]


def test_the_footer_outlives_lines_that_it_cannot_read():
    thread = b'{"thread":{"model":null,"workspace":"a"}}'
    read = b'{"id":1,"method":"resources/read","params":{"_meta":{"%s":%s}}}'
    lines = [b"{", b"5", b"\xff", b"[" * 5_000, read % (codex_footer._STATE.encode(), thread)]
    [answer] = output_of(codex_footer, b"\n".join(lines))
    assert "Tallygate" in answer["result"]["contents"][0]["text"]


def test_the_hook_gives_its_notice_when_the_transcript_is_no_path():
    [answer] = output_of(hook, b'{"hook_event_name":"UserPromptSubmit","transcript_path":[1]}')
    assert answer["hookSpecificOutput"]["additionalContext"] == "Finish."


@pytest.mark.parametrize(
    "message",
    [b'{"a":%s}' % (b"[" * 5_000), b'{"type":"TriedModelHost","host":"\xff"}'],
    ids=["deep", "not UTF-8"],
)
def test_a_child_that_cannot_be_read_only_loses_its_link(message):
    check_nested(message)


@pytest.mark.parametrize("times", [{"exp": 10**400}, {"iat": -(10**400)}], ids=["exp", "iat"])
def test_a_token_whose_time_is_too_large_for_a_float(times):
    check_tokens(json.dumps(json.loads(TOKENS[0]) | times).encode())


async def test_a_dns_query_with_a_label_that_is_too_long_gets_no_answer():
    query = b"\0\1\1\0\0\1" + bytes(6) + bytes([64]) + b"a" * 64 + b"\0\0\1\0\1"
    assert await DnsServer(Rules(deny=("*",)), False).answer(query, is_datagram=True) is None
