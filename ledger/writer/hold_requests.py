"""Decide each of a batch's requests for a hold: grant it, refuse it, or leave it waiting."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ledger.rules import queue
from ledger.rules.admission import (
    Grant,
    Limit,
    NeedsTokenCount,
    Refusal,
    WaitForHolds,
    admit,
    refusal_by,
    waits_for_top_up,
)
from ledger.rules.budgets import NOTHING, Amount, Balance, Standing
from ledger.rules.commands import (
    CheckPlan,
    Crowding,
    Denial,
    Hold,
    Holder,
    HoldRequest,
    RateLimited,
    WaitForTopUp,
)
from ledger.rules.details import Details
from ledger.rules.model_names import ANY
from ledger.rules.plan_admission import gains_from_check, when_plan_pays
from ledger.rules.usage import Charge
from ledger.rules.windows import Span
from ledger.store.rollups import open_holds
from ledger.transactions import rate_limits
from ledger.transactions.posting import Posting, series_of

MAX_WAIT_MS = 120_000
NOTICED_WAIT_MS = 1_000
MAX_NAMED_HOLDERS = 3

HoldResult = Hold | Refusal | NeedsTokenCount | CheckPlan | RateLimited | WaitForTopUp | Denial


class Admission:
    """Requests come in the order of their arrival, so those that are already waiting come first."""

    def __init__(self, posting: Posting, engine: str) -> None:
        self.results: dict[HoldRequest, HoldResult] = {}
        self.waiting: list[HoldRequest] = []
        self.crowdings: list[tuple[HoldRequest, Crowding]] = []
        # The calls whose users are to be told that they wait for a turn.
        self.delayed: list[HoldRequest] = []
        self._posting, self._transaction, self._engine = posting, posting.transaction, engine
        self._rate_limiter = rate_limits.RateLimiter(posting.transaction)

    def decide_all(self, hold_requests: Sequence[HoldRequest]) -> None:
        present = {hold_request.ticket for hold_request in hold_requests}
        for hold_request in hold_requests:
            self._drop_claims(hold_request, present)
            self._decide(hold_request)
            if hold_request in self.results:
                present.remove(hold_request.ticket)
                self._drop_claims(hold_request, present)

    def _decide(self, hold_request: HoldRequest) -> None:
        transaction, account = self._transaction, hold_request.account
        if hold_request.replaces and hold_request.since_ms is None:
            self._give_up(hold_request.replaces)
        if denial := self._denial(hold_request):
            self.results[hold_request] = denial
            if denial == "suspended":
                self._posting.enter_unsent(
                    account, Charge(hold_request.model, 403, "none", "refused"), hold_request.credential
                )
            elif hold_request.replaces:
                # Its first attempt reached the upstream.
                self._posting.enter_unsent(
                    account, Charge(hold_request.model, None, "none", "error"), hold_request.credential
                )
            return
        # Nothing is known of the model of a request that cannot be metered.
        limits = transaction.view(
            account, hold_request.models if hold_request.bound.meterable else (ANY,)
        ).blocking
        if hold_request.credential == "subscription":
            hold_request.bound, limits = when_plan_pays(hold_request.bound, limits)
        decision = admit(hold_request.bound, limits)
        if hold_request.may_check_plan and gains_from_check(decision, hold_request.bound, limits):
            self.results[hold_request] = CheckPlan()
        elif isinstance(decision, Grant):
            if claimed := self._claimed(hold_request, limits, decision.held):
                self._wait(hold_request, claimed[0])
            elif self._takes_turn(hold_request):
                self.results[hold_request] = self._hold(hold_request, decision)
        elif isinstance(decision, WaitForHolds):
            self._stake_claims(hold_request, decision)
            self._wait(hold_request, decision.needs[0][0])
        elif isinstance(decision, Refusal):
            self._refuse(hold_request, decision, limits)
        else:
            self.results[hold_request] = decision

    def _denial(self, hold_request: HoldRequest) -> Denial | None:
        # This comes first, because the new configuration may give somebody who signs in another key.
        if (
            hold_request.configuration not in (None, self._transaction.configuration)
            and not hold_request.replaces
        ):
            return "outdated"
        for each in hold_request.account.lineage:
            state = self._transaction.run_state(each.run)
            if state.ended or (state.expires_ms is not None and state.expires_ms <= self._transaction.now_ms):
                return "ended"
            if state.suspended:
                return "suspended"
        return None

    def _takes_turn(self, hold_request: HoldRequest) -> bool:
        """For a call that has room. If it is not yet its turn, it waits or is turned away."""
        if hold_request.replaces or not hold_request.rates:
            return True
        wait_ms, waited_ms = self._rate_limiter.wait_ms(hold_request.rates), self._waited_ms(hold_request)
        if not wait_ms:
            self._rate_limiter.take_turn(hold_request.rates)
            return True
        if wait_ms > rate_limits.MAX_DELAY_MS or waited_ms >= MAX_WAIT_MS:
            self.results[hold_request] = RateLimited(
                wait_ms, max(hold_request.rates, key=lambda rate: self._rate_limiter.wait_ms([rate]))
            )
            charge = Charge(hold_request.model, 429, "none", "refused", details=Details(waited_ms=waited_ms))
            self._posting.enter_unsent(hold_request.account, charge, hold_request.credential)
            return False
        self._rate_limiter.queue(hold_request.rates)
        self.waiting.append(hold_request)
        if wait_ms > NOTICED_WAIT_MS and not hold_request.noticed:
            self.delayed.append(hold_request)
        return False

    def _waited_ms(self, hold_request: HoldRequest) -> int:
        return (
            0 if hold_request.since_ms is None else max(1, self._transaction.now_ms - hold_request.since_ms)
        )

    def _give_up(self, hold: Hold) -> None:
        if hold.call in self._transaction.open_holds:
            self._posting.release(hold)
        else:
            self._posting.settle_late(hold.call, Charge(hold.model, None, "none", "error"), hold)

    def _hold(self, hold_request: HoldRequest, grant: Grant) -> Hold:
        transaction, account = self._transaction, hold_request.account
        output_tokens = grant.cap * hold_request.bound.choices
        hold = Hold(
            transaction.next_call(),
            transaction.now_ms,
            account,
            hold_request.model,
            grant.held.tokens - output_tokens,
            output_tokens,
            grant.held.nanos,
            hold_request.priced_by,
            hold_request.credential,
            grant.cap,
            grant.affordable_cap,
            self._waited_ms(hold_request),
            grant.uses,
            grant.names_tier,
            hold_request.models,
        )
        # The series that the hold is charged to if this engine dies.
        series = transaction.series_id(
            series_of(account, hold.as_charge("lost"), credential=hold_request.credential, models=hold.models)
        )
        figures = (hold.input_tokens, hold.output_tokens, hold.cost_nanos)
        transaction.add_hold(
            (hold.call, self._engine, account.run, series, hold.at_ms, *figures),
            account,
            hold.models,
            hold.amount,
        )
        return hold

    def _refuse(self, hold_request: HoldRequest, refusal: Refusal, limits: list[Limit]) -> None:
        posting, account = self._posting, hold_request.account
        refusing = {limit: by_one for limit in limits if (by_one := refusal_by(limit, hold_request.bound))}
        others = tuple(
            _of_call(each, hold_request) for each in refusing.values() if each.standing != refusal.standing
        )
        refusal = replace(_of_call(refusal, hold_request), guessed=hold_request.guessed, others=others)
        if hold_request.credential == "extra-usage":
            refusal = replace(refusal, may_be_extra=gains_from_check(refusal, hold_request.bound, limits))
        if not hold_request.replaces and waits_for_top_up((refusal, *others), hold_request.run_action):
            self.results[hold_request] = WaitForTopUp(refusal)
        else:
            self.results[hold_request] = refusal
            # The result answers the HTTP call. This becomes the `Refused` event, which reaches the run.
            posting.refusals.append((account.run, refusal))
            charge = Charge(
                hold_request.model,
                402,
                "none",
                "refused",
                details=Details(waited_ms=self._waited_ms(hold_request)),
            )
            posting.enter_unsent(account, charge, hold_request.credential)
        for limit, by_one in refusing.items():
            # Provisional charges may not be real, so a refusal that they alone caused is no breach.
            if by_one.reason == "exhausted" and by_one.least > _firm_room(by_one.standing):
                posting.record("breach", "", account, *limit)

    def _wait(self, hold_request: HoldRequest, limit: Limit) -> None:
        waited_ms = self._waited_ms(hold_request)
        gives_up = waited_ms >= MAX_WAIT_MS
        if gives_up or (waited_ms >= NOTICED_WAIT_MS and not hold_request.noticed):
            self.crowdings.append(
                (hold_request, Crowding(Standing.of(*limit), self._holders(limit), gives_up))
            )
        if gives_up:
            self.results[hold_request] = "crowded"
            charge = Charge(
                hold_request.model,
                503,
                "none",
                "refused",
                details=Details(waited_ms=waited_ms, crowded_out=True),
            )
            self._posting.enter_unsent(hold_request.account, charge, hold_request.credential)
        else:
            self.waiting.append(hold_request)

    def _holders(self, limit: Limit) -> list[Holder]:
        budget, balance = limit
        self._transaction.flush()
        amounts: Counter[tuple[str, str]] = Counter()
        span = Span(balance.start_ms, balance.end_ms)
        for hold in open_holds(self._transaction.connection, balance.scope, span):
            amounts[hold.run, hold.agent] += hold.amount.of(budget.unit)
        return [Holder(*whose, amount) for whose, amount in amounts.most_common(MAX_NAMED_HOLDERS)]

    def _claimed(self, hold_request: HoldRequest, limits: list[Limit], held: Amount) -> list[Limit]:
        """The limits on which this hold would take room that an earlier call is waiting for."""
        return [
            (budget, balance)
            for budget, balance in limits
            if (claim := queue.claim_ahead(balance, self._engine, hold_request, self._transaction.now_ms))
            and not queue.may_pass(claim, budget, balance, held)
        ]

    def _stake_claims(self, hold_request: HoldRequest, wait: WaitForHolds) -> None:
        transaction = self._transaction
        needs: dict[Balance, Amount] = {}
        for (budget, balance), amount in wait.needs:
            field = "nanos" if budget.unit == "dollars" else "tokens"
            needs[balance] = needs.get(balance, NOTHING)._replace(**{field: amount})
        for balance, amounts in needs.items():
            claim = queue.staked(
                balance, self._engine, hold_request, amounts, transaction.now_ms, transaction.last_call
            )
            if claim != balance.claim:
                balance.claim = claim
                transaction.touch(balance)

    def _drop_claims(self, hold_request: HoldRequest, present: set[int]) -> None:
        """Every waiting call is in every batch, so a claim of ours for any other has had its turn or gone."""
        for _, balance in self._transaction.view(hold_request.account, hold_request.models).blocking:
            if (claim := balance.claim) and claim.engine == self._engine and claim.ticket not in present:
                balance.claim = None
                self._transaction.touch(balance)


def _of_call(refusal: Refusal, hold_request: HoldRequest) -> Refusal:
    return replace(
        refusal, model=hold_request.model, likely=hold_request.likely.of(refusal.standing.budget.unit)
    )


def _firm_room(standing: Standing) -> int:
    return standing.room + standing.provisional
