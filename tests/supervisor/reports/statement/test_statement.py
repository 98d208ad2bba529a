"""`tallygate statement`, on a ledger whose figures are known."""

import csv
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ledger.rules.windows import DAY_MS
from supervisor.reports.statement.lines import CENT, in_cents, shared_out
from tests.sample_ledger import DOLLAR, HOSTILE, SampleLedger, ms
from tests.supervisor.metering.test_discounts import call
from tests.supervisor.operating import cli, cli_json, state_folder
from tests.supervisor.reports.bills.test_bill import COST, cost

BY_TEAM = ("statement", "2026-03", "--by", "label:team")


@pytest.fixture
def ledger(migrated_address, monkeypatch):
    if isinstance(migrated_address, str):
        monkeypatch.setenv("TALLYGATE_DATABASE_URL", migrated_address)
    else:
        monkeypatch.setenv("TALLYGATE_DATABASE_URL", f"sqlite:///{migrated_address}")
    with SampleLedger(migrated_address) as sample:
        yield sample


def lines(*fields, words=BY_TEAM):
    return [tuple(row[name] for name in ("label:team", *fields)) for row in cli_json(*words)["rows"]]


@given(st.lists(st.integers(0, 10 * CENT), max_size=30))
def test_cents_add_up_and_none_is_a_whole_cent_off(amounts):
    cents = shared_out({(str(place),): nanos for place, nanos in enumerate(amounts)})
    assert sum(cents.values()) == in_cents(sum(amounts))
    assert all(abs(cents[str(place),] * CENT - nanos) < CENT for place, nanos in enumerate(amounts))


@given(
    st.dictionaries(st.tuples(st.sampled_from("abc"), st.text("xyz", max_size=2)), st.integers(0, 3 * CENT))
)
def test_a_teams_lines_add_up_to_its_line_in_a_statement_by_team(amounts):
    def by_team(figures):
        return {key[:1]: sum(figures[each] for each in figures if each[0] == key[0]) for key in figures}

    assert by_team(cents := shared_out(amounts)) == shared_out(by_team(amounts))
    assert all(abs(cents[key] * CENT - nanos) < CENT for key, nanos in amounts.items())


def test_the_lines_add_up_in_every_form(ledger):
    for labels in ({}, {"team": "a"}, {"team": "b"}):
        call(ledger, ledger.start(**labels), DOLLAR // 3)
    assert lines("amount_usd") == [("a", "0.34"), ("b", "0.33"), (None, "0.33")]
    total = cli_json(*BY_TEAM)["total"]
    assert (total["amount_usd"], total["cost_usd"]) == ("1.00", "0.999999999")
    rows = list(csv.DictReader(cli(*BY_TEAM, "--csv").stdout.splitlines()))
    for name in ("amount_usd", "cost_usd"):
        assert sum(Decimal(row[name]) for row in rows) == Decimal(total[name])
    for form in ((), ("--html", "-")):
        assert all(each in printed(*BY_TEAM, *form) for each in ("(no team)", "$0.34", "$1.00", "March 2026"))


def printed(*words):
    """A page goes to a file, as a user would send it."""
    if words[-1] != "-":
        return cli(*words).stdout
    cli(*words[:-1], path := state_folder() / "statement.html")
    return path.read_text()


def test_what_is_uncertain_is_said_and_what_nobody_is_billed_for_stays_out(ledger):
    run = ledger.start(team="a")
    call(ledger, run, 7 * DOLLAR, credential="subscription")
    ledger.call(run, nanos=2 * DOLLAR, basis="estimate")
    ledger.call(ledger.start(team="b"), nanos=None)
    assert lines("cost_usd", "estimated_cost_usd", "unpriced_calls") == [
        ("a", "2", "2", 0),
        ("b", None, "0", 1),
    ]
    assert cli_json(*BY_TEAM)["left_out"] == {"subscription": {"calls": 1, "cost_usd": "7"}}
    text = printed(*BY_TEAM)
    assert all(each in text for each in ("Estimated: $2.00", "Unpriced: 1 call", "unknown", "Not checked"))


def test_a_correction_shows_as_a_difference_however_the_lines_are_grouped(ledger):
    hold = call(ledger, ledger.start(team="a"), 5 * DOLLAR)
    call(ledger, ledger.start(team="b"))
    assert cli_json("statement", "2026-03")["total"]["difference_usd"] is None
    ledger.adjust(hold, (5, 5), 3 * DOLLAR)
    for _ in range(2):
        assert lines("cost_usd", "difference_usd") == [("a", "3", "-2"), ("b", "1", "0")]
    assert "had a total of $6.00. The difference is -$2.00" in printed(*BY_TEAM)
    cli("prices", "discount", "openai", "10%", "--from", "2026-03")
    assert lines("cost_usd", "list_cost_usd", "difference_usd")[1] == ("b", "0.9", "1", "-0.1")
    assert [each["cost_usd"] for each in cli_json(*BY_TEAM)["earlier"]] == ["6", "4"]
    assert cli_json(*BY_TEAM, "--label", "team=b")["earlier"] == []


def test_what_an_agent_prints_or_checks_is_not_recorded(ledger, monkeypatch, tmp_path):
    hold = call(ledger, ledger.start())
    (bill := tmp_path / "cost.csv").write_text(f"{COST}\n{cost(1)}\n")
    for module in ("spend.statement", "maintenance.bill"):
        monkeypatch.setattr(f"supervisor.cli.{module}.is_inside_a_run", lambda: True)
    cli("bill", bill)
    assert cli_json(*BY_TEAM)["bill_checks"][0]["status"] == "unchecked"
    ledger.adjust(hold, (5, 5), 3 * DOLLAR)
    assert cli_json(*BY_TEAM)["earlier"] == []


def test_it_says_how_far_it_was_checked_against_the_bill(ledger, tmp_path):
    def status(*costs):
        if costs:
            (bill := tmp_path / "cost.csv").write_text("\n".join([COST, *costs]))
            cli("bill", bill)
        [check] = cli_json(*BY_TEAM)["bill_checks"]
        return check["status"], check["checked_days"], check["changed_days"], check["unchecked_days"]

    run = ledger.start(provider="llm.example.com")
    hold = call(ledger, run)
    ledger.now_ms += DAY_MS
    call(ledger, run)
    assert status() == ("unchecked", 0, 0, 2)
    assert status(cost(1)) == ("partly-checked", 1, 0, 1)
    assert status(cost(2, day=1)) == ("differs", 2, 0, 0)
    assert "the bill has $3.00 and the ledger $2.00" in printed(*BY_TEAM)
    assert "$3.00" not in printed(*BY_TEAM, "--agent", "builder")
    assert status(cost(1, day=1)) == ("agrees", 2, 0, 0)
    ledger.adjust(hold, (5, 5), 3 * DOLLAR)
    assert status() == ("partly-checked", 1, 1, 0)


def test_the_month_is_that_of_the_time_zone(ledger):
    ledger.now_ms = ms("2026-03-31T23:30Z")
    call(ledger, ledger.start())
    assert [
        cli_json("statement", month, "--tz", "Europe/Berlin")["total"]["cost_usd"]
        for month in ("2026-03", "2026-04")
    ] == ["0", "1"]


def test_names_stay_text(ledger):
    call(ledger, ledger.start(team="=1+1"), model=HOSTILE)
    words = (*BY_TEAM, "--by", "model")
    assert "<img" not in printed(*words, "--html", "-")
    assert "\x1b" not in printed(*words)
    assert ",'=1+1,\"'=cmd" in printed(*words, "--csv")


@pytest.mark.parametrize("typed", ["2026-03", "2026/3", "03/2026", "March 2026", "mar 2026", "202603"])
def test_a_month_as_people_type_it(typed):
    assert cli_json("statement", *typed.split())["month"] == "2026-03"


@pytest.mark.parametrize("typed", ["2026-13", "2026-03-18", "2026", "7d", "March", "0001-01"])
def test_what_is_no_month_is_refused(typed):
    assert "is not a month" in cli("statement", typed, code=2).stderr
