"""Post charges and corrections to the ledger, and record what they do to budgets."""

from dataclasses import replace
from typing import Any, Literal

from sqlalchemy import Row, select

from ledger.rules import pace
from ledger.rules.admission import Refusal
from ledger.rules.budgets import NOTHING, Account, Amount, Balance, Budget, Burst, Standing
from ledger.rules.commands import Hold, RecordEvent
from ledger.rules.details import details_from
from ledger.rules.events import Event, EventKind
from ledger.rules.invoiced import paid_by
from ledger.rules.model_names import asked_text
from ledger.rules.scopes import agent_scope
from ledger.rules.usable import NextCall, set_aside
from ledger.rules.usage import Charge, Kind, Series, Sums
from ledger.rules.windows import FOREVER, span_of
from ledger.store import schema
from ledger.store.rollups import compute_balance, series_columns
from ledger.store.stored_budgets import account_of
from ledger.transactions.transaction import Transaction

# The three ways past a limit.
Overshoot = Literal["provider", "self-reported", "warn"]


def series_of(
    account: Account,
    charge: Charge,
    kind: Kind = "charge",
    credential: str = "",
    models: tuple[str, ...] = (),
) -> Series:
    return Series(
        account.agent,
        account.labels,
        account.provider,
        charge.model,
        "observed",
        kind,
        charge.basis,
        charge.outcome,
        charge.priced_by or "",
        charge.credential or credential,
        charge.details.marks,
        account.inherited,
        asked_text(models, charge.model),
        account.discount,
    )


def series_in(row: Row[Any]) -> Series:
    return Series._make(row[-len(Series._fields) :])


def account_in(transaction: Transaction, row: Row[Any]) -> Account:
    """The account of a stored hold or entry, with the budgets that its run began with."""
    began = account_of(transaction.connection, row.run)
    lacking = tuple(scope for scope in series_in(row).scopes if scope.unlabelled)
    return replace(
        began,
        agent=row.agent,
        provider=row.provider,
        labels=row.labels,
        discount=row.discount,
        lacking=lacking,
    )


def sums_in(row: Row[Any]) -> Sums:
    return Sums._make(getattr(row, name) for name in Sums._fields)


def _sums_of(charge: Charge) -> Sums:
    return Sums(1, *charge.usage, charge.cost_nanos or 0)


def _provisional(amount: Amount, basis: str) -> Amount:
    return amount if basis == "hold" else NOTHING


class Posting:
    """The postings of one transaction."""

    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction
        self.events: list[Event] = []
        # Runs that a budget has turned against, by refusing a call or on a usage line.
        self.refusals: list[tuple[str, Refusal]] = []
        # Runs whose self-reported excess must be worked out again.
        self.unreconciled: dict[str, Account] = {}

    def release(self, hold: Hold) -> None:
        """End a hold that is open."""
        self.transaction.drop_hold(hold)
        self.reconsider(hold.account)

    def spend(
        self,
        account: Account,
        models: tuple[str, ...],
        at_ms: int,
        spent: Amount,
        cause: Overshoot,
        covered: Amount = NOTHING,
        provisional: Amount = NOTHING,
        next_call: NextCall | None = None,
    ) -> Overshoot | None:
        """Move an amount into the balances. Gives the cause, if that took a budget past its limit.

        `covered` is what was held for it. Its `provisional` part raises no event, since it may not be real.
        """
        for balance in self.transaction.balances_at(account, models, at_ms):
            balance.add_spend(spent, provisional)
            if balance.end_ms != FOREVER.end_ms and spent.tokens > 0 and provisional == NOTHING:
                counted = spent.counted_in(balance.scope)
                balance.burst = pace.after_spend(balance.burst, counted, self.transaction.now_ms)
        overshoot: Overshoot | None = None
        for budget, balance in self.transaction.view(account, models).limits:
            amount, held, unsure = (
                each.counted_in(balance.scope).of(budget.unit) for each in (spent, covered, provisional)
            )
            is_beyond_hold = amount > held
            if not balance.start_ms <= at_ms < balance.end_ms:
                if budget.blocks and not is_beyond_hold:
                    continue
                balance = self._ended_balance(budget, at_ms, spent, provisional)
            is_firm = amount > unsure
            if is_firm and self._note_firm_spend(account, budget, balance, set_aside(budget, next_call)):
                overshoot = overshoot or "warn"
            if budget.blocks and is_beyond_hold and balance.free(budget) < budget.limit - budget.ceiling:
                overshoot = cause
                self.record("overshoot", cause, account, budget, balance)
        return overshoot

    def _note_firm_spend(self, account: Account, budget: Budget, balance: Balance, aside: int) -> bool:
        """Record the thresholds that are reached. Gives whether a budget that only warns is passed.

        A threshold counts from the part of the limit that is not set aside.
        """
        firm = balance.spent(budget.unit) - balance.provisional(budget.unit)
        for percent in budget.thresholds:
            if firm * 100 >= (budget.limit - aside) * percent:
                self.record("threshold", str(percent), account, budget, balance)
        if balance.burst:
            self._note_pace(account, budget, balance, balance.burst)
        if budget.blocks or firm <= budget.limit:
            return False
        self.record("breach", "", account, budget, balance)
        self.record("overshoot", "warn", account, budget, balance)
        return True

    def _note_pace(self, account: Account, budget: Budget, balance: Balance, burst: Burst) -> None:
        now_ms = self.transaction.now_ms
        if (lasts_ms := pace.lasts_ms(budget, balance, now_ms)) is None:
            return
        balance.burst = burst._replace(too_fast_ms=now_ms)
        if pace.is_new(burst, now_ms):
            amount = burst.nanos if budget.unit == "dollars" else burst.tokens
            self.record("pace", f"{amount} {now_ms - burst.since_ms} {lasts_ms}", account, budget, balance)

    def _ended_balance(self, budget: Budget, at_ms: int, spent: Amount, provisional: Amount) -> Balance:
        """Where a window that has ended stands, with an amount that is about to be entered in it."""
        self.transaction.flush()
        span = span_of(budget.window, at_ms, budget.timezone)
        balance = compute_balance(self.transaction.connection, budget.scope, span)
        balance.add_spend(spent, provisional)
        return balance

    def charge(self, hold: Hold, charge: Charge, next_call: NextCall | None = None) -> None:
        """Enter a call whose hold has been released."""
        sums, account, credential = _sums_of(charge), hold.account, charge.credential or hold.credential
        amount = paid_by(credential, sums.amount)
        overshoot = self.spend(
            account,
            hold.models,
            hold.at_ms,
            amount,
            "provider",
            hold.amount,
            _provisional(amount, charge.basis),
            next_call,
        )
        details = charge.details
        if next_call and next_call.has_tools:
            figures = (next_call.needs.nanos, next_call.likely.nanos, next_call.cache_saving_nanos)
            details = details._replace(next_nanos=figures)
        series = series_of(account, charge, credential=hold.credential, models=hold.models)
        self.transaction.append(
            hold.call,
            0,
            hold.at_ms,
            account.run,
            series,
            sums,
            status=charge.status,
            overshoot=overshoot,
            details=details,
        )

    def enter_unsent(self, account: Account, charge: Charge, credential: str = "") -> None:
        """Enter a call that has no hold, and costs nothing."""
        transaction, series = self.transaction, series_of(account, charge, credential=credential)
        transaction.append(
            transaction.next_call(),
            0,
            transaction.now_ms,
            account.run,
            series,
            Sums(1),
            status=charge.status,
            details=charge.details,
        )

    def latest(self, call: int) -> Row[Any] | None:
        """The entry that now stands for a call, with its series."""
        self.transaction.flush()
        entries = schema.entries
        query = select(entries, *series_columns()).join(schema.series, schema.series.c.id == entries.c.series)
        query = query.where(entries.c.call == call).order_by(entries.c.revision.desc()).limit(1)
        return self.transaction.connection.execute(query).first()

    def correct(
        self,
        old: Row[Any],
        charge: Charge,
        kind: Kind,
        reason: str | None = None,
        hold: Hold | None = None,
        discount: str | None = None,
    ) -> None:
        """Reverse a call's standing entry and book another, in the window that admitted the call."""
        account = hold.account if hold else account_in(self.transaction, old)
        account = account if discount is None else replace(account, discount=discount)
        models = series_in(old).models
        reversal = sums_in(old).negated()
        sums = _sums_of(charge)
        credential = charge.credential or old.credential
        added, taken = paid_by(credential, sums.amount), paid_by(old.credential, reversal.amount)
        provisional = _provisional(added, charge.basis).plus(_provisional(taken, old.basis))
        overshoot = self.spend(
            account, models, old.at_ms, added.plus(taken), "provider", provisional=provisional
        )
        append = self.transaction.append
        append(
            old.call, old.revision + 1, old.at_ms, old.run, series_in(old)._replace(kind="reversal"), reversal
        )
        append(
            old.call,
            old.revision + 2,
            old.at_ms,
            old.run,
            series_of(account, charge, kind, old.credential, models),
            sums,
            status=charge.status,
            overshoot=overshoot,
            reason=reason,
            details=charge.details,
        )
        self.reconsider(account)

    def settle_late(
        self, call: int, charge: Charge, hold: Hold | None = None, discount: str | None = None
    ) -> None:
        """Replace a charge made at the hold, unless an operator has already done so."""
        old = self.latest(call)
        if old is None or old.basis != "hold" or old.kind == "adjustment":
            return
        # A priced hold is nearer to the truth than figures that have no price.
        is_unpriced = charge.cost_nanos is None and old.priced_by
        if charge.basis != "hold" and not is_unpriced:
            self.correct(
                old,
                charge._replace(details=charge.details.over(details_from(old.details))),
                "late",
                hold=hold,
                discount=discount,
            )

    def reconsider(self, account: Account) -> None:
        if self.transaction.run_state(account.run).reported:
            self.unreconciled.setdefault(account.run, account)

    def record(
        self,
        kind: EventKind,
        detail: str,
        account: Account,
        budget: Budget,
        balance: Balance,
    ) -> None:
        """Store an event, unless this budget's window has had it under this limit."""
        standing = Standing.of(budget, balance)
        only_run = standing.run or ("" if budget.stored else account.run)
        key = (
            budget.scope,
            budget.unit,
            budget.window,
            only_run,
            balance.start_ms,
            kind,
            detail,
            budget.limit,
        )
        if key not in self.transaction.known_events:
            event = Event(
                kind,
                detail,
                standing,
                account.agent,
                account.run,
                self.transaction.now_ms,
                budget.action,
                budget.webhook,
            )
            self._store(key, event, standing.spent)

    def record_event(self, command: RecordEvent) -> None:
        """It goes to the run's own webhook, or else to that of a budget over the run."""
        account, kind, detail, action, mark, webhook = command
        webhook = webhook or next(
            filter(None, (each.webhook for each, _ in self.transaction.view(account).limits)), None
        )
        event = Event(
            kind, detail, None, account.agent, account.run, self.transaction.now_ms, action, webhook
        )
        self._store((agent_scope(account.agent), "", "", account.run, mark, kind, detail, 0), event, 0)

    def _store(self, key: tuple[Any, ...], event: Event, spent: int) -> None:
        transaction, events = self.transaction, schema.events
        transaction.known_events.add(key)
        row = {column.name: value for column, value in zip(events.primary_key, key, strict=True)}
        if not transaction.connection.execute(select(events).filter_by(**row)).first():
            facts = {"agent": event.agent, "run": event.run, "action": event.action, "at_ms": event.at_ms}
            transaction.write(events.insert(), row | facts | {"spent": spent})
            self.events.append(event)
