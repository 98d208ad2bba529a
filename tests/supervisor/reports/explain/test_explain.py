"""Explanations of scripted conversations whose answer is known."""

from decimal import Decimal

import pytest

from ledger.queries.selection import Selection
from ledger.rules.money import dollars_text
from ledger.rules.windows import DAY_MS
from meter.policy import conversations
from supervisor.reports.explain import views
from supervisor.reports.explain.read import explain
from tests.compatibility import stored
from tests.meter import conftest as meter_fixtures
from tests.meter.conversing import PATHS, conversation
from tests.meter.rig import whole
from tests.sample_ledger import DOLLAR, SampleLedger
from tests.supervisor.operating import cli, cli_json, state_folder

rig = meter_fixtures.rig
MODEL = "claude-sonnet-4-6"
STEPS = [("Read", "big", "x" * 80_000), ("Bash", "ls", "y" * 4_000), ("Bash", "pwd", "z")]
CACHING = {"cache_control": {"type": "ephemeral"}}


async def send(run, body, written, read, fresh=0, **options):
    usage = {
        "input_tokens": fresh,
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": read,
        "output_tokens": 100,
    }
    run.rig.upstream.script = whole({"model": body["model"], "content": [], "usage": usage})
    assert (await run.send(PATHS["anthropic"], body, **options)).status == 200
    await run.rig.settled()


def explained(run, most_calls=None):
    with run.rig.database.read() as connection:
        found = views.as_json(explain(connection, Selection(run=run.id), None, most_calls))
    assert sum(map(Decimal, found["parts"].values())) == Decimal(found["cost_usd"])
    return found


async def test_the_tool_that_filled_the_context_comes_first(rig):
    run, read = rig.run(source="anthropic"), 0
    for count, written in enumerate((2_000, 20_000, 1_000, 40)):
        await send(run, conversation("anthropic", STEPS[:count], MODEL, **CACHING), written, read)
        read += written
    await send(
        run, conversation("anthropic", [], MODEL), 0, 0, 50, headers={"x-claude-code-agent-id": "helper"}
    )
    found = explained(run)
    parts = {
        "fresh_input": "0.00015",
        "cache_writes": "0.0864",
        "cache_reads": "0.0141",
        "output": "0.0075",
        "fees": "0",
    }
    assert (found["parts"], found["apportioned_usd"], found["cache_misses"]) == (parts, "0", [])
    assert [(tool["tool"], round(tool["tokens"], -3)) for tool in found["tools"]] == [
        ("Read", 20_000),
        ("Bash", 1_000),
    ]
    assert "results of Read" in found["summary"][1]
    assert [(row["subagent"], row["calls"]) for row in found["by_subagent"]] == [(None, 4), ("helper", 1)]


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("system-changed", {"system": "Other instructions."}),
        ("tools-changed", {"tools": [{"name": "new", "input_schema": {}}]}),
        ("model-changed", {"model": "claude-sonnet-4-5"}),
        ("history-changed", conversation("anthropic", [("Read", "big", "cleared"), *STEPS[1:]], MODEL)),
        ("expired", {}),
        ("unknown", {}),
    ],
)
async def test_a_cache_miss_has_its_cause_and_its_cost(rig, monkeypatch, cause, change):
    run = rig.run(source="anthropic")
    await send(run, conversation("anthropic", STEPS[:2], MODEL, **CACHING), 20_000, 0)
    if cause == "expired":
        step = conversations.Conversations.step
        monkeypatch.setattr(
            conversations.Conversations, "step", lambda *given: step(*given[:-1], given[-1] + 301)
        )
    await send(run, conversation("anthropic", STEPS, MODEL, **CACHING) | change, 20_100, 0)
    assert explained(run)["cache_misses"] == [
        {"call": "c2", "cause": cause, "setting": None, "tokens": 20_000, "lost_usd": "0.069"}
    ]


@pytest.mark.parametrize(
    ("setting", "change"),
    [
        ("reasoning.effort", {"reasoning": {"effort": "high"}}),
        ("output_config.effort", {"output_config": {"effort": "high"}}),
        ("thinking.type", {"thinking": {"type": "adaptive"}}),
        ("tool_choice", {"tool_choice": {"type": "any"}}),
    ],
)
async def test_a_miss_names_the_setting_that_changed(rig, setting, change):
    run = rig.run(source="anthropic")
    await send(run, conversation("anthropic", STEPS[:2], MODEL, **CACHING), 20_000, 0)
    await send(run, conversation("anthropic", STEPS, MODEL, **CACHING) | change, 20_100, 0)
    found = explained(run)
    assert [(miss["cause"], miss["setting"]) for miss in found["cache_misses"]] == [
        ("setting-changed", setting)
    ]
    assert f"because the setting {setting} had changed" in " ".join(found["summary"])


async def test_a_resumed_conversation_is_not_taken_for_the_first_prompt(rig):
    run = rig.run(source="anthropic")
    body = conversation("anthropic", STEPS, MODEL, **CACHING)
    body["messages"] += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Next."}]
    await send(run, body, 58_000, 0)
    found = explained(run)
    assert "went on the earlier conversation" in found["summary"][1]
    assert Decimal(found["context"]["opening_cost_usd"]) < Decimal("0.01")
    assert [each["kind"] for each in found["advice"]] == ["afresh"]


async def test_an_earlier_prompt_is_of_the_earlier_conversation_but_the_agents_context_is_not(rig):
    run, texts = rig.run(source="anthropic"), (f"<system-reminder>{'x' * 40_000}", "y" * 120_000)
    messages = [
        {"role": "user", "content": [{"type": "text", "text": text} for text in texts]},
        {"role": "assistant", "content": "Done."},
        {"role": "user", "content": "Next."},
    ]
    await send(run, {"model": MODEL, "max_tokens": 100, "messages": messages}, 0, 0, 40_000)
    context = explained(run)["context"]
    costs = [float(context[f"{part}_cost_usd"]) for part in ("opening", "earlier_conversation")]
    assert costs == pytest.approx([0.03, 0.09], rel=0.01)


async def test_a_servers_definitions_are_measured_unless_they_are_deferred(rig):
    run = rig.run(source="anthropic")
    tools = [
        {"name": f"mcp__{server}__tool", "description": "x" * 160_000, "input_schema": {}, **more}
        for server, more in (("big_one", {}), ("deferred", {"defer_loading": True}))
    ]
    await send(run, conversation("anthropic", [], MODEL, **CACHING) | {"tools": tools}, 40_000, 0)
    assert [(each["kind"], each["subject"]) for each in explained(run)["advice"]] == [
        ("mcp-server", "big_one")
    ]


CLAUDE, CLASS = {"x-claude-code-session-id": "s"}, "x-claude-code-request-class"
TITLED = {"tools": [], "output_config": {"format": {"schema": {"properties": {"title": {}}}}}}


@pytest.mark.parametrize(
    ("purpose", "headers", "change"),
    [
        (None, CLAUDE | {CLASS: "main"}, TITLED),
        ("compaction", CLAUDE | {CLASS: "compaction"}, {}),
        ("side", CLAUDE | {CLASS: "auxiliary"}, {}),
        ("title", CLAUDE | {CLASS: "auxiliary"}, TITLED),
        ("subagent", CLAUDE | {"x-claude-code-agent-id": "a1"}, {}),
        ("compaction", {"x-codex-turn-metadata": '{"request_kind":"compaction"}'}, {}),
        ("subagent", {"x-codex-turn-metadata": "{}", "x-openai-subagent": "collab_spawn"}, {}),
        ("side", {"x-codex-turn-metadata": "{}", "x-openai-subagent": "guardian"}, {}),
    ],
)
async def test_a_call_is_named_by_what_it_is_for(rig, purpose, headers, change):
    run = rig.run(source="anthropic")
    await send(run, conversation("anthropic", [], MODEL) | change, 0, 0, 50, headers=headers)
    assert [row["purpose"] for row in explained(run)["by_purpose"]] == [purpose]


def test_all_runs_of_a_period_are_explained_together():
    with SampleLedger(state_folder() / "ledger.db") as sample:
        for agent, dollars in (("one", 1), ("one", 2), ("two", 4)):
            sample.call(sample.start(agent), nanos=dollars * DOLLAR)
            sample.now_ms += DAY_MS
    assert cli("explain", "--all").stdout.startswith("3 runs cost $7.00, in 3 calls.")
    assert cli_json("explain", "--all", "--since", "2026-03-19")["cost_usd"] == "6"
    assert cli_json("explain", "--all", "--agent", "one")["cost_usd"] == "3"
    assert "no usage" in cli("explain", "--all", "--until", "2020-01").stdout
    assert "either a run or --all" in cli("explain", "last", "--all", code=2).stderr


async def test_it_says_when_caching_was_never_asked_for(rig):
    run = rig.run(source="anthropic")
    for count in (1, 2, 3):
        await send(run, conversation("anthropic", STEPS[:count], MODEL), 0, 0, 20_000 + count)
    assert any(
        "About $0.12 went on sending earlier input again" in line for line in explained(run)["summary"]
    )


async def test_all_of_the_input_is_accounted_for_and_a_conversation_can_be_joined_late(rig):
    run, body = rig.run(source="anthropic"), conversation("anthropic", [], MODEL, **CACHING)
    for tokens in (1_000, 11_000, 21_000):
        await send(run, body, 0, 0, tokens)
        body["messages"] += [
            {"role": "assistant", "content": "x" * tokens},
            {"role": "user", "content": "On."},
        ]
    whole, late = explained(run), explained(run, most_calls=2)
    assert [
        (each["context"]["opening_cost_usd"], each["context"]["messages_cost_usd"]) for each in (whole, late)
    ] == [("0.009", "0.09"), (None, "0.096")]
    assert whole["findings"][0]["cause"] == "messages"
    assert "No input was read from a cache" in " ".join(whole["notes"])


async def test_a_little_waste_does_not_push_out_the_largest_cause(rig, monkeypatch):
    monkeypatch.setattr("supervisor.reports.explain.findings.MAX_FINDINGS", 1)
    run = rig.run(source="anthropic")
    for count, written in ((1, 5_000), (2, 900_000)):
        await send(run, conversation("anthropic", STEPS[:count], MODEL, **CACHING), written, 0)
    found = explained(run)
    assert ([each["cause"] for each in found["findings"]], found["cache_miss_calls"]) == (["tool"], 1)


async def test_of_many_cache_misses_the_dearest_are_kept(rig, monkeypatch):
    monkeypatch.setattr("supervisor.reports.explain.explanation.MAX_MISSES", 2)
    run = rig.run(source="anthropic")
    for count, written in enumerate((10_000, 20_000, 30_000, 40_000)):
        await send(run, conversation("anthropic", STEPS[:count], MODEL, **CACHING), written, 0)
    found = explained(run)
    assert ([miss["call"] for miss in found["cache_misses"]], found["cache_miss_calls"]) == (["c3", "c4"], 3)


def test_a_part_of_a_run_and_a_run_with_no_usage_are_explained():
    with SampleLedger(state_folder() / "ledger.db") as sample:
        run = sample.start("long")
        for dollars in (1, 2):
            sample.call(run, nanos=dollars * DOLLAR)
            sample.now_ms += DAY_MS
        sample.budget("agent:poor", "dollars", "daily", 1)
        sample.call(sample.start("poor"))
    found = cli_json("explain", "--agent", "long", "--since", "2026-03-19")
    assert (found["cost_usd"], found["notes"][0]) == (
        "2",
        "Only some calls are counted: from 2026-03-19 00:00 (UTC).",
    )
    assert "has not ended" in found["notes"][-1]
    assert "refused all of its model calls" in cli("explain").stdout


@pytest.mark.usefixtures("first_use")
def test_every_run_of_an_earlier_release_is_explained():
    stored.lay_out(stored.HERE / "format-1", state_folder())
    rows = cli_json("report", "--by", "run")["rows"]
    assert len(rows) > 8
    for row in rows:
        found = cli_json("explain", row["run"])
        assert found["cost_usd"] == found["apportioned_usd"] == row["cost_usd"]
        assert sum(Decimal(each or 0) for each in found["parts"].values()) == Decimal(row["cost_usd"] or 0)
        assert cli("explain", row["run"]).stdout.startswith(f"Run {row['run']} of ")


@pytest.mark.parametrize(
    ("nanos", "text"),
    [
        (185_792_021_107, "$185.79"),
        (999_600_000, "$1.00"),
        (23_285_600, "$0.0233"),
        (1, "$0.000000001"),
        (0, "$0.00"),
    ],
)
def test_money_is_rounded_for_people_and_never_to_nothing(nanos, text):
    assert dollars_text(nanos) == text
