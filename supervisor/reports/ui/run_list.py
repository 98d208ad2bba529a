"""The page that lists runs and keys, and its table, which the overview also has."""

import json
from collections.abc import Sequence
from typing import Any, get_args

from ledger.queries.reports import report
from ledger.queries.run_costs import Kind, Order, RunCost, Spent, run_costs
from ledger.queries.run_states import RunInfo
from supervisor.config.settings import values
from supervisor.output.console import UNKNOWN
from supervisor.output.usage import plural
from supervisor.reports.figures import cost_cell, count_cell, doubts
from supervisor.reports.rendering import Cell, Row, Table
from supervisor.reports.spending import spent_cell
from supervisor.reports.ui.view import View

RUNS_A_PAGE = 50
MAX_PAGE = 100_000
_NAMING_LABELS = ("person", "team", "repo", "branch")
_ORDERS: dict[str, Order] = {"STARTED": "time", "CALLS": "calls", "COST": "cost"}
_STATES = {
    "running": Cell("live", tone="good"),
    "active": Cell("active", tone="good"),
    "suspended": Cell("suspended", tone="alarm"),
    "lost": Cell("ended", note="Tallygate's process died", tone="caution"),
    "budget": Cell("ended", note="by its budget", tone="caution"),
    "policy": Cell("ended", note="by a policy", tone="caution"),
    "timeout": Cell("ended", note="by its time limit", tone="caution"),
    "bypass": Cell("ended", note="it bypassed the meter", tone="alarm"),
}


def runs_page(view: View) -> dict[str, Any]:
    address = view.address
    order: Order = values.one_of(get_args(Order))(address.get("order", "cost"))
    kind: Kind | None = values.one_of(get_args(Kind))(address.get("kind")) if address.get("kind") else None
    page = max(1, values.whole_number(address.get("page", "1"), MAX_PAGE))
    found = run_costs(view.connection, view.part, order, RUNS_A_PAGE + 1, (page - 1) * RUNS_A_PAGE, kind)
    total, table = report(view.connection, view.part).total, run_table(view, found[:RUNS_A_PAGE])

    def heading(text: str | Cell) -> str | Cell:
        if not isinstance(text, str) or text not in _ORDERS:
            return text
        url = address.to("runs", order=_ORDERS[text], kind=kind)
        return Cell(text, url, tone="sorted" if _ORDERS[text] == order else "")

    def other(number: int) -> str:
        return address.to("runs", order=order, kind=kind, page=str(number))

    return {
        "is_empty": total.empty and not found and page == 1,
        "title": {None: "Runs and keys", "run": "Runs", "key": "Keys"}[kind],
        "summary": f"{spent_cell(total)} in {plural(total.billed.calls, 'call')}",
        "kind": kind,
        "notes": list(doubts(total).values()),
        "runs": table._replace(headings=list(map(heading, table.headings))),
        "number": page,
        "previous": other(page - 1) if page > 1 else None,
        "next": other(page + 1) if found[RUNS_A_PAGE:] else None,
    }


def run_table(view: View, found: Sequence[RunCost], heading: str = "RUN OR KEY") -> Table:
    states = view.states([each.run for each in found])
    rows = [_row(view, each, states[each.run]) for each in found]
    return Table([heading, "STARTED", "STATE", "CALLS", "COST"], rows, ["CALLS", "COST"])


def state_cell(run: RunInfo) -> Cell:
    return _STATES.get(run.state) or Cell(run.state)


def _row(view: View, cost: RunCost, run: RunInfo) -> Row:
    labels, own, inside = json.loads(run.labels), cost.own, cost.inside
    about = [
        run.agent,
        *(labels[each] for each in _NAMING_LABELS if labels.get(each, run.key_name) != run.key_name),
    ]
    about += ["key"] if run.is_key else ["inside another run"] if run.parent else []
    year = (
        "" if view.query.time_text(run.started_ms, "%Y") == view.query.time_text(view.now_ms, "%Y") else " %Y"
    )
    parts = {"estimated": own.estimated, "self-reported": own.self_reported, "unpriced": own.unpriced}
    calls = [f"and {own.refused:,} refused"] if own.refused else []
    doubtful = [f"{count:,} {name}" for name, count in parts.items() if count]
    if inside:
        calls.append(f"+ {inside.calls:,} by its child runs")
        doubtful.append(f"+ {_cost_text(inside)} by its child runs")
    is_unknown = not (run.is_metered or run.is_key or inside or any(own))
    return [
        Cell(run.key_name or run.run, view.address.to("run", id=run.run), " · ".join(filter(None, about))),
        view.query.time_text(run.started_ms, f"%b %-d{year} %H:%M"),
        state_cell(run),
        Cell(count_cell(own.calls), note=", ".join(calls)),
        Cell(UNKNOWN, note="no usage is known")
        if is_unknown
        else Cell(_cost_text(own), note=", ".join(doubtful)),
    ]


def _cost_text(spent: Spent) -> str:
    return cost_cell(None if spent.unpriced and not spent.cost_nanos else spent.cost_nanos)
