"""Fill a ledger with made-up runs and calls, through the real writer's batches and a clock that is set."""

import random
from datetime import datetime

from ledger.rules.admission import Bound
from ledger.rules.budgets import Account, Budget, labels_text
from ledger.rules.commands import ContextFill, EndRun, Hold, HoldRequest, Owner, Reported, Settle, StartRun
from ledger.rules.usage import Charge, Sums, Tokens
from ledger.rules.windows import DAY_MS
from ledger.store.database import Database
from ledger.transactions import corrections
from ledger.transactions.transaction import locked
from ledger.writer.committer import Committer

DOLLAR = 10**9
HOUR_MS = 3_600_000
HOSTILE = '=cmd|"/c"!A1\x1b[2J\n</script><img src=x onerror=alert(1)>[red]\\'


def ms(timestamp):
    return int(datetime.fromisoformat(timestamp).timestamp() * 1000)


class SampleLedger:
    def __init__(self, address, now_ms=None):
        self.now_ms = now_ms or ms("2026-03-18T12:00Z")
        self.database = Database(address, lambda: self.now_ms)
        self._committer = Committer(self.database, Owner("sample", "nowhere", "0 0", lambda _: True))
        self._runs = self._lines = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._committer.close()
        self.database.close()

    def commit(self, *orders):
        return self._committer.commit(orders)

    def start(self, agent="builder", proxied=True, budgets=(), provider="openai", **labels):
        self._runs += 1
        account = Account(f"260318-{self._runs:010x}", agent, provider, labels_text(labels), tuple(budgets))
        self.commit(StartRun(account, proxied))
        return account

    def end(self, account):
        self.commit(EndRun(account.run))

    def hold(self, account, model="large", tokens=1_000, nanos=1_000):
        ask = HoldRequest(account, model, Bound(tokens, nanos, choices=0), "setting")
        return self.commit(ask).admission.results[ask]

    def call(
        self, account, usage=(1_000, 100), nanos=DOLLAR // 100, model="large", basis="provider", outcome="ok"
    ):
        """Gives the hold, or the refusal."""
        hold = self.hold(account, model, sum(usage[:2]), nanos or 0)
        if isinstance(hold, Hold):
            priced_by = None if nanos is None or basis == "none" else "setting"
            self.commit(Settle(hold, Charge(model, 200, basis, outcome, Tokens(*usage), nanos, priced_by)))
        return hold

    def line(self, account, usage=(1_000, 100), nanos=DOLLAR // 100, model="large"):
        self._lines += 1
        sums = Sums(1, *Tokens(*usage), nanos or 0)
        self.commit(Reported(account, self._lines, model, sums, None if nanos is None else "setting"))

    def context(self, account, used, size=200_000):
        self.commit(ContextFill(account.run, "session", used, size, "9.99", "USD"))

    def budget(self, *fields, **more):
        with locked(self.database) as transaction:
            corrections.set_budget(transaction, Budget(*fields, **more))

    def adjust(self, hold, usage, nanos):
        charge = Charge(hold.model, 200, "provider", "ok", Tokens(*usage), nanos, "operator")
        with locked(self.database) as transaction:
            corrections.adjust(transaction, hold.call, charge, "as invoiced")

    def every_verdict(self):
        """A run for each verdict, by an agent of that name. It bills 9,900 tokens and $0.080000007."""
        runs = {}
        for verdict, observed, reported in (
            ("agrees", 1, 1),
            ("under-reported", 2, 1),
            ("bypassed", 1, 2),
            ("observed-only", 1, 0),
            ("self-reported-only", 0, 1),
            ("unmetered", 0, 0),
        ):
            self.now_ms += 1
            run = runs[verdict] = self.start(verdict, proxied=verdict != "self-reported-only", team="core")
            for _ in range(observed):
                self.call(run, (1_000, 100, 400))
            for _ in range(reported):
                self.line(run, (1_000, 100, 400))
        self.call(runs["observed-only"], nanos=DOLLAR // 100 + 7, basis="estimate", outcome="cut")
        self.call(runs["observed-only"], nanos=None, model=HOSTILE)
        self.call(runs["observed-only"], (0, 0), None, "images", "estimate", "unmetered")
        self.call(runs["observed-only"], (0, 0), 0, basis="none", outcome="error")
        self.context(runs["unmetered"], 50_000)
        for run in runs.values():
            self.end(run)
        return runs

    def month(self, calls_a_run=6):
        """Thirty days of four agents' work, ending now."""
        chance, end_ms = random.Random(1), self.now_ms
        # Nano-dollars for an input token and an output token.
        rates = {"large": (3_000, 15_000), "medium": (1_200, 6_000), "small": (300, 2_500)}
        agents = {"builder": (8, 2, 0), "reviewer": (2, 8, 0), "triage": (0, 2, 8), "nightly-docs": (1, 4, 5)}
        for day in range(30, 0, -1):
            for turn, (agent, mix) in enumerate(agents.items()):
                self.now_ms = end_ms - day * DAY_MS + (turn + 1) * 5 * HOUR_MS
                run = self.start(agent, team="platform" if turn % 2 else "product")
                weekend = (self.now_ms // DAY_MS + 3) % 7 > 4
                for _ in range(chance.randint(calls_a_run // 2, calls_a_run) // (3 if weekend else 1) + 1):
                    self.now_ms += 30_000
                    model, (rate_in, rate_out) = chance.choices(list(rates.items()), mix)[0]
                    tokens_in, tokens_out = chance.randint(40_000, 180_000), chance.randint(500, 9_000)
                    cached = int(tokens_in * chance.uniform(0.4, 0.9))
                    nanos = (tokens_in - cached) * rate_in + cached * rate_in // 10 + tokens_out * rate_out
                    usage, luck = (tokens_in, tokens_out, cached), chance.random()
                    if not (agent == "reviewer" and day % 9 == 0 and luck < 0.3):
                        self.call(run, usage, nanos, model, "estimate" if luck > 0.98 else "provider")
                    if agent == "reviewer" or (agent == "builder" and (day % 7 or luck < 0.8)):
                        self.line(run, usage, nanos, model)
                self.end(run)
        self.now_ms = end_ms
