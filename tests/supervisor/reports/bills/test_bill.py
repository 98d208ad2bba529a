"""`tallygate bill`, on made-up exports beside a ledger whose figures are known."""

import asyncio
import json
import tracemalloc
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web

from ledger.rules.admission import Bound
from ledger.rules.commands import HoldRequest, Settle
from ledger.rules.details import Details
from ledger.rules.usage import Charge, Tokens
from ledger.rules.windows import DAY_MS
from tests.sample_ledger import DOLLAR, SampleLedger, ms
from tests.supervisor.operating import cli, cli_json, state_folder

START = ms("2026-03-18T00:00Z") // 1000
USAGE = (
    "start_time,end_time,start_time_iso,end_time_iso,project_id,num_model_requests,user_id,api_key_id,model,"
    "batch,service_tier,input_tokens,output_tokens,input_cached_tokens"
)
COST = "start_time,end_time,start_time_iso,end_time_iso,amount_value,amount_currency,line_item,project_id"


def times(day):
    moments = [datetime.fromtimestamp(START + 86_400 * each, UTC) for each in (day, day + 1)]
    return ",".join(
        [*(str(int(each.timestamp())) for each in moments), *(each.isoformat() for each in moments)]
    )


def usage(model="gpt-5-2025-08-07", calls=2, tokens_in=59_200, day=0, key="key_a"):
    return f"{times(day)},proj_a,{calls}.0,,{key},{model},False,default,{tokens_in}.0,200.0,0.0"


def cost(dollars, item="gpt-5-2025-08-07, input", day=0):
    return f'{times(day)},{dollars},usd,"{item}",proj_a'


@pytest.fixture
def write(tmp_path):
    def write(*lines, ending="\n"):
        path = tmp_path / f"export{len(list(tmp_path.iterdir()))}.csv"
        path.write_bytes((ending.join(lines) + ending).encode())
        return path

    return write


@pytest.fixture
def ledger():
    """It has two calls to gpt-5 on 18 March: 59,200 tokens in, 200 out, and $2."""
    with SampleLedger(state_folder() / "ledger.db") as sample:
        sample.run = sample.start()
        for _ in range(2):
            sample.call(sample.run, (29_600, 100), DOLLAR, "gpt-5")
        yield sample


def verdicts(*arguments):
    rows = cli_json("bill", *arguments)["rows"]
    return [(row["day"][-2:], row["model"], row["verdict"], row["difference_usd"]) for row in rows]


@pytest.mark.parametrize(
    ("used", "paid", "verdict", "difference"),
    [
        (usage(), "2", "agrees", "0"),
        (usage(), None, "agrees", None),
        (usage(calls=3, tokens_in=90_000), "3", "outside", "1"),
        (usage(), "1.6", "price", "-0.4"),
        (usage(calls=1, tokens_in=29_600), "1", "not-billed", "-1"),
        (None, "3", "unexplained", "1"),
    ],
)
def test_each_gap_is_explained(ledger, write, used, paid, verdict, difference):
    files = [*([write(USAGE, used)] if used else []), *([write(COST, cost(paid))] if paid else [])]
    assert verdicts(*files) == [("18", "gpt-5", verdict, difference)]
    assert verdict in cli("bill", *files, "--check", code=int(verdict != "agrees")).stdout
    if verdict == "price":
        assert cli_json("bill", *files)["rows"][0]["discount"] == 0.2
        assert [
            cli("bill", *files, "--check", "--tolerance", each, code=None).returncode
            for each in ("25%", "$0.39")
        ] == [0, 1]


def test_estimates_that_explain_a_gap_are_named(ledger, write):
    hold = ledger.call(ledger.run, (900, 0), DOLLAR // 10, "gpt-5", "estimate", "cut")
    [row] = cli_json("bill", write(USAGE, usage(calls=3, tokens_in=60_500)))["rows"]
    assert (row["verdict"], row["calls_to_adjust"], row["bill"]["cost_usd"]) == (
        "estimated",
        [f"c{hold.call}"],
        None,
    )


def settle(ledger, charge, credential="held", account=None):
    ask = HoldRequest(
        account or ledger.run, charge.model, Bound(1, 1, choices=0), "setting", credential=credential
    )
    ledger.commit(Settle(ledger.commit(ask).admission.results[ask], charge))


def test_only_what_this_provider_should_have_billed_on_those_days_is_compared(ledger, write):
    charge = Charge("gpt-5", 200, "provider", "ok", Tokens(5, 5), DOLLAR, "setting")
    settle(ledger, charge, "subscription")
    settle(ledger, charge, account=ledger.start(provider="azure"))
    for _ in range(2):
        ledger.now_ms += DAY_MS
        settle(ledger, charge)
    idle = f"{times(1)},,,,"
    assert verdicts(write(COST, cost(2), idle)) == [
        ("18", "gpt-5", "agrees", "0"),
        ("19", "gpt-5", "not-billed", "-1"),
    ]


def test_a_fee_on_a_line_of_its_own_is_matched_with_the_ledgers_fees(ledger, write):
    details = Details(fees={"web_searches": DOLLAR // 100})
    settle(ledger, Charge("gpt-5", 200, "provider", "ok", Tokens(5, 5), DOLLAR, "setting", details))
    found = verdicts(write(COST, cost("2.99"), cost("0.01", "web search tool calls")))
    assert found == [("18", None, "agrees", "0"), ("18", "gpt-5", "agrees", "0")]


def test_overlapping_files_count_once_however_they_are_split(ledger, write):
    halves = [usage(calls=1, tokens_in=29_600).replace("200.0", "100.0")] * 2
    partial, whole = write(USAGE, halves[0]), write(USAGE, *halves)
    files = [partial, whole, whole, write(COST, cost(2)), write(COST, cost(2, ""))]
    assert verdicts(*files[1:]) == verdicts(*files, "--overlap=larger") == [("18", "gpt-5", "agrees", "0")]
    assert verdicts(whole, files[-1]) == [("18", None, "agrees", "0")]


@pytest.mark.parametrize(
    "files",
    [
        [[COST, cost(10)], [COST, cost(7)]],
        [[COST, cost(10), COST, cost(7)]],
        [[COST, cost(10)], [COST, cost(7, "")]],
    ],
    ids=["two files", "joined", "split in two ways"],
)
def test_copies_that_differ_are_an_error_until_the_user_says_why(write, files):
    paths = [write(*lines) for lines in files]
    said = cli("bill", *paths, "--check", code=2).stderr
    assert "openai on 2026-03-18" in said
    assert "--overlap add" in said
    for way, dollars in (("add", 17), ("larger", 10)):
        assert sum(int(row[3]) for row in verdicts(*paths, "--overlap", way)) == dollars


def test_copies_are_judged_only_on_the_days_asked_for_and_to_within_rounding(write):
    paths = write(COST, cost("$2.00"), cost(1, day=1)), write(COST, cost(2.004), cost(5, day=1))
    assert verdicts(*paths, "--until", "2026-03-18") == [("18", "gpt-5", "outside", "2.004")]
    tokens = write(USAGE, usage()), write(USAGE, usage(tokens_in=7))
    assert "different figures" in cli("bill", *tokens, code=2).stderr


def test_a_key_or_a_project_narrows_the_bill(ledger, write):
    path = write(USAGE, usage(), usage(key="key_b"))
    assert [verdicts(path, *more)[0][2] for more in ([], ["--key", "KEY_A"], ["--project", "proj_a"])] == [
        "outside",
        "agrees",
        "outside",
    ]
    assert "no key 'key_c'" in cli("bill", path, "--key", "key_c", code=2).stderr
    assert "Export it by key" in cli("bill", write(COST, cost(2)), "--key", "key_a", code=2).stderr


ANTHROPIC = "usage_date_utc,model,workspace,token_type,cost_usd"


@pytest.mark.parametrize(
    "lines",
    [
        [ANTHROPIC, "2026-03-18,Claude Sonnet 4.5,Default,input,1234.50"],
        [
            "\ufeffCost report",
            "",
            ANTHROPIC.upper(),
            "",
            '3/18/2026,claude-sonnet-4-5,--,input,"$1,234.50"',
            ",,,,",
        ],
        [
            "sep=;",
            ANTHROPIC.replace(",", ";"),
            "18.03.2026;Claude Sonnet 4.5;;input;1.234,5",
            "Total;;;;1234,5",
        ],
        [ANTHROPIC.replace(",", "\t"), "18-Mar-26\tclaude-4.5-sonnet\t\t\t1.2345E+03"],
        [ANTHROPIC, "46099,claude-sonnet-4-5-20250929,,,1234.5", "Exported from the console"],
        [ANTHROPIC, "2026-03-18,Claude\u00a0Sonnet  4.5,n/a,,1234.5", "2026-03-18,NaN,NaN,NaN,NaN"],
        [f'"Notes, ours",{ANTHROPIC}', "Total Rewards,2026-03-18,claude-sonnet-4-5,,,1234.5"],
        [
            ANTHROPIC,
            "2026-03-18,claude-sonnet-4-5,,,1234.5",
            "2026-03-18,Subtotal,,,1234.5",
            "2026-03-18 Total,,,,1234.5",
        ],
        [
            ANTHROPIC,
            "2026-03-18,claude-sonnet-4-5,,,1234.5",
            ANTHROPIC,
            "2026-03-18,Claude Sonnet 4.5,,,1234.5",
        ],
        [ANTHROPIC, "2026-03-19T01:00:00+02:00,claude-sonnet-4-5,,,1234.5"],
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_file_as_people_have_it(ledger, write, lines, ending):
    ledger.call(
        ledger.start(provider="anthropic"), nanos=1_234_503_000_000, model="claude-sonnet-4-5-20250929"
    )
    assert verdicts(write(*lines, ending=ending)) == [("18", "claude-sonnet-4-5", "agrees", "-0.003")]


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        (["usage_date_utc,model", "2026-03-18,m"], "these columns are missing: "),
        ([ANTHROPIC, "03/04/2026,m,,,1"], "line 2: '03/04/2026' in usage_date_utc is ambiguous"),
        ([ANTHROPIC, "", "2026-03-18,m,,,lots"], "line 3: 'lots' in cost_usd is not a number"),
        ([ANTHROPIC, "2026-03-18,m,,,1,5"], "more cells than the header"),
        ([COST, cost(1).replace("usd", "eur")], "in eur"),
        ([ANTHROPIC, "2026-03-18,m,,,NaN"], "line 2: 'NaN' in cost_usd is not known"),
        ([ANTHROPIC, "2026-03-18,m,,,"], "line 2: cost_usd is empty"),
        ([ANTHROPIC, "2026-03-18,m"], "line 2: cost_usd is empty"),
        ([COST, cost("", item="")], "line 2: amount_value is empty"),
        ([USAGE, usage().replace("59200.0", " ")], "line 2: input_tokens is empty"),
        ([USAGE, usage().replace("59200.0", "n/a")], "line 2: 'n/a' in input_tokens is not known"),
        ([f"{ANTHROPIC},Cost (USD)", "2026-03-18,m,,,1,2"], "two columns named cost_usd"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(write, lines, said):
    assert said in cli("bill", write(*lines), code=2).stderr


def test_a_date_that_can_be_read_in_one_way_decides_the_others(write):
    path = write(ANTHROPIC, "03/04/2026,m,,,1", "13/04/2026,m,,,1")
    assert [row["day"] for row in cli_json("bill", path)["rows"]] == ["2026-04-03", "2026-04-13"]


def notes(*arguments):
    return " ".join(cli_json("bill", *arguments)["notes"])


def test_a_name_is_the_same_however_its_accents_are_stored(write):
    path = write(ANTHROPIC, "2026-03-18,caf\u00e9,Zo\u00eb,in,1", "2026-03-18,cafe\u0301,Zoe\u0308,out,2")
    assert verdicts(path, "--project", "zo\u00eb") == [("18", "caf\u00e9", "outside", "3")]


def test_amounts_that_a_spreadsheet_rounded_to_cents_still_agree(ledger, write):
    ledger.call(ledger.run, nanos=4_000_000, model="gpt-5")
    assert [verdicts(write(COST, cost(each)))[0][2] for each in ("$2.00", "2.00")] == [
        "agrees",
        "unexplained",
    ]


def test_projects_that_were_exported_in_different_ways_add_up(ledger, write):
    half = usage(calls=1, tokens_in=29_600).replace("200.0", "100.0")
    files = write(USAGE, half), write(USAGE, half.replace("proj_a", "proj_b").replace("key_a", ""))
    assert (verdicts(*files), notes(*files)) == ([("18", "gpt-5", "agrees", None)], "")
    assert "overlap on 1 day" in notes(*files, files[0])


def test_a_call_that_is_listed_twice_counts_once(write):
    rows = [f"gen-{n},2026-03-18,1,x/y" for n in (1, 2, 1)]
    path = write("generation_id,created_at,cost_total,model", *rows)
    assert verdicts(path) == verdicts(path, path, "--overlap=add") == [("18", "x/y", "outside", "2")]


def test_what_a_comparison_leaves_out_is_said(ledger, write):
    ledger.call(ledger.start(provider="anthropic"), nanos=5 * DOLLAR, model="claude-opus-5")
    ledger.call(ledger.run, nanos=None, model="gpt-5")
    local_day = (
        cost(1, day=-1)
        .replace(str(START), str(START + 3_600))
        .replace(str(START - 86_400), str(START - 82_800))
    )
    said = notes(write(COST, local_day, cost(2), cost("-")), write(USAGE, usage(day=1)))
    for words in (
        "1 row from line 2: the time runs past midnight",
        "add: --since 2026-03-18",
        "another bill, and is left out: 1 call, 1,000 tokens in, 100 out, $5.00",
        "leave out 1 row for which the bill gives no cost",
        "Unpriced, and left out of the cost: 1 call",
    ):
        assert words in said


def test_a_check_that_compares_nothing_does_not_pass(write):
    assert "nothing was compared" in cli("bill", write(COST), "--check", code=1).stderr
    path = write(COST, cost(2))
    assert "runs from 2026-03-18" in cli("bill", path, "--since", "2026-04", "--check", code=2).stderr
    assert "no calls at all" in notes(path)


def test_a_gap_with_no_price_leads_and_a_spreadsheet_gets_text(ledger, write):
    path = write(USAGE, usage(tokens_in=59_300), usage("=cmd()", tokens_in=9_000_000))
    assert "The largest gaps:\n2026-03-18, =cmd(): " in cli("bill", path).stdout
    assert (
        cli("bill", path, "--csv")
        .stdout.splitlines()[1]
        .startswith("2026-03-18,openai,'=cmd(),outside,9000000,0,200,0,,0,,")
    )


def test_a_row_for_each_call_takes_no_memory_for_each(ledger, write):
    def peak(count):
        rows = (f"gen-{n},2026-03-18 05:04:04.916,0.001,10,2,openai/gpt-5" for n in range(count))
        path = write(
            "generation_id,created_at,cost_total,tokens_prompt,tokens_completion,model_permaslug", *rows
        )
        tracemalloc.start()
        try:
            assert cli_json("bill", path, path)["rows"][0]["bill"]["calls"] == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(3_000) < peak(300) + 200_000


def openai_page(request):
    is_second = "page" in request.query
    result = {
        "object": "organization.costs.result",
        "amount": {"value": 1.0, "currency": "usd"},
        "line_item": "gpt-5, input",
    }
    if request.path.endswith("completions"):
        result = {"object": "organization.usage.completions.result", "model": "gpt-5-2025-08-07"}
        result |= {"input_tokens": 29_600, "output_tokens": 100, "num_model_requests": 1}
    bucket = {"object": "bucket", "start_time": START, "end_time": START + 86_400, "results": [result]}
    return {
        "object": "page",
        "data": [bucket],
        "has_more": not is_second,
        "next_page": None if is_second else "2",
    }


def anthropic_page(request):
    item = {
        "starting_at": "2026-03-18T00:00:00Z",
        "ending_at": "2026-03-19T00:00:00Z",
        "group": {"model": "claude-opus-5"},
    }
    if request.path.endswith("cost"):
        item["cost"] = {"amount": "150.5", "list_amount": "150.5", "currency": "USD"}
    else:
        written = {"ephemeral_5m_input_tokens": 30, "ephemeral_1h_input_tokens": 0}
        item["usage"] = {
            "uncached_input_tokens": 50,
            "cache_read_input_tokens": 20,
            "cache_creation": written,
        }
        item["usage"] |= {
            "output_tokens": 9,
            "total_tokens": 109,
            "server_tool_use": {"web_search_requests": 0},
        }
    return {"data": [item], "has_more": False, "next_page": None, "data_refreshed_at": "2026-03-20T00:00:00Z"}


@pytest.fixture
async def api(aiohttp_server):
    """It turns its first request away, as a provider's limit on requests does."""
    seen = []

    async def answer(request):
        seen.append(request)
        if len(seen) == 1:
            return web.Response(status=429, headers={"Retry-After": "0"})
        if request.path.endswith("activity"):
            day = str(datetime.now(UTC).date() - timedelta(days=2))
            row = {
                "date": day,
                "model": "x/y",
                "usage": 0.25,
                "requests": 1,
                "prompt_tokens": 5,
                "completion_tokens": 1,
            }
            return web.json_response({"data": [row]})
        return web.json_response((anthropic_page if "analytics" in request.path else openai_page)(request))

    application = web.Application()
    application.router.add_get("/{path:.*}", answer)
    server = await aiohttp_server(application)
    server.seen, server.url = seen, f"http://127.0.0.1:{server.port}"
    return server


DAYS = ("--since", "2026-03-18", "--until", "2026-03-18")


async def test_fetching_from_openai(ledger, api, monkeypatch):
    import openai

    monkeypatch.setenv("OPENAI_ADMIN_KEY", "made-up")
    assert await asyncio.to_thread(verdicts, "--fetch", "openai", "--url", api.url, *DAYS) == [
        ("18", "gpt-5", "agrees", "0")
    ]
    ours = api.seen[1]
    options = {"admin_api_key": "made-up", "base_url": f"{api.url}/v1", "_strict_response_validation": True}
    async with openai.AsyncOpenAI(**options) as client:
        asked = {"start_time": START, "end_time": START + 86_400, "bucket_width": "1d", "limit": 31}
        await client.admin.organization.usage.costs(**asked)
        await client.admin.organization.usage.completions(
            **asked, group_by=["model", "project_id", "api_key_id"]
        )
    theirs = api.seen[-1]
    assert (ours.path, sorted(ours.query.items())) == (theirs.path, sorted(theirs.query.items()))
    assert ours.headers["Authorization"] == theirs.headers["Authorization"]


async def test_fetching_from_anthropic(ledger, api, monkeypatch):
    import anthropic

    monkeypatch.setenv("ANTHROPIC_ADMIN_KEY", "made-up")
    ledger.call(ledger.start(provider="anthropic"), (100, 9), 1_505_000_000, "claude-opus-5")
    found = await asyncio.to_thread(verdicts, "--fetch", "anthropic", "--url", api.url, *DAYS)
    assert found == [("18", "claude-opus-5", "agrees", "0")]
    ours = api.seen[1]
    async with anthropic.AsyncAnthropic(
        api_key="made-up", base_url=api.url, _strict_response_validation=True
    ) as client:
        asked = {name: ours.query[name] for name in ("starting_at", "ending_at", "time_bucket_width")}
        await client.beta.organization.analytics.cost.list(**asked)
        await client.beta.organization.analytics.usage.list(
            **asked, limit=1_000, group_by=ours.query.getall("group_by[]")
        )
    theirs = api.seen[-1]
    assert ours.path == theirs.path
    assert set(ours.query.items()) == set(theirs.query.items()) - {("beta", "true")}
    assert (ours.headers["x-api-key"], ours.headers["anthropic-beta"]) == (
        "made-up",
        theirs.headers["anthropic-beta"],
    )


async def test_fetching_from_openrouter_needs_its_key(api, monkeypatch):
    words = ("bill", "--fetch", "openrouter", "--url", api.url, "--json")
    assert "secret set OPENROUTER_ADMIN_KEY" in cli(*words, code=2).stderr
    monkeypatch.setenv("OPENROUTER_ADMIN_KEY", "made-up")
    done = await asyncio.to_thread(cli, *words)
    assert [(row["verdict"], row["difference_usd"]) for row in json.loads(done.stdout)["rows"]] == [
        ("outside", "0.25")
    ]


@pytest.mark.parametrize(
    ("amount", "has_more", "said"),
    [
        (None, False, "has no amount"),
        ({"value": 1, "currency": "eur"}, False, "is in eur"),
        ({"value": 1}, True, "only a part"),
    ],
)
async def test_an_answer_that_is_not_the_whole_bill_is_refused(
    aiohttp_server, monkeypatch, amount, has_more, said
):
    async def answer(_):
        bucket = {"start_time": START, "results": [{"amount": amount}]}
        return web.json_response({"data": [bucket], "has_more": has_more})

    application = web.Application()
    application.router.add_get("/{path:.*}", answer)
    url = f"http://127.0.0.1:{(await aiohttp_server(application)).port}"
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "made-up")
    assert (
        said
        in (await asyncio.to_thread(cli, "bill", "--fetch", "openai", "--url", url, *DAYS, code=1)).stderr
    )
