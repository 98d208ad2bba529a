"""Read what budgets and policies do to a run's calls, and publish what that means for the run."""

from collections.abc import Mapping
from urllib.parse import unquote

from ledger.rules.admission import Refusal
from ledger.rules.budgets import ACTIONS, Action
from ledger.rules.commands import Crowding
from ledger.rules.events import Crowded, Delayed, Event, Refused
from ledger.rules.plans import PlanStop
from ledger.rules.scopes import Scope
from meter.proxy.events import (
    GatewayRefused,
    GatewayWaiting,
    Halt,
    LoopRefused,
    PlanStopped,
    ReplyCut,
    RunEvent,
    Throttled,
    WaitEnded,
    Waiting,
)
from meter.proxy.run_meter import RunMeter
from supervisor.output.budgets import (
    crowding_text,
    cut_text,
)
from supervisor.output.events import duration_text, event_text, loop_text
from supervisor.output.gateway_refusals import gateway_ban_text, gateway_rate_text, gateway_text
from supervisor.output.refusals import ended_on_cut_text, refusal_text, waiting_text

# A busy run may wait again and again. It says so again only after this many calls that did not wait.
CALLS_A_NOTE = 20
_GATEWAY_BUDGETS = ("budget_exhausted", "model_unpriced")
_GATEWAY_HALTS = {
    "loop_detected": "The gateway refused a call, because the conversation is in a loop.",
    "key_suspended": "The gateway refused a call, because the key is suspended. Its operator can resume it.",
}


class LimitTracker:
    def __init__(self, meter: RunMeter, least_action: Action) -> None:
        """A run's own setting, `least_action`, can harden a stored budget's action, but not soften it."""
        self.refusal: Refusal | None = None
        self.plan_stop: PlanStop | None = None
        self._meter, self._events, self._least_action = meter, meter.events, least_action
        self._crowding: Crowding | None = None
        # The text of the latest refusal, if only budgets for some models were behind it.
        self._model_refusal: str | None = None
        self._waited_for: Refusal | PlanStop | None = None
        # How many calls had been sent at the last refusal and at the last wait for room, and how many had
        # been served when a gateway's budget last refused one.
        self._sent_at_refusal = self._sent_at_crowding = self._sent_at_wait = 0
        self._served_at_gateway: int | None = None

    def read(self, event: RunEvent) -> None:
        match event:
            # A request that cannot be metered fails alone, and the proxy says so itself.
            case Refused(_, refusal) if refusal.reason != "unmeterable":
                self._refused(refusal)
            case PlanStopped(stop):
                self._stopped_by_plan(stop)
            case Crowded(_, crowding):
                self._crowded(crowding)
            case Delayed():
                self._events.note("A call is waiting for its turn under a limit on calls a minute.")
            case Waiting(refusal, wait_s):
                self._waited_for, self._sent_at_wait = refusal, self._meter.calls_sent
                self._events.publish(Throttled(waiting_text(refusal, wait_s)))
            case GatewayWaiting(headers, wait_s):
                self._events.publish(Throttled(gateway_text(headers, duration_text(round(1_000 * wait_s)))))
            case WaitEnded(has_room=True):
                self._waited_for = None
                self._events.note("The budget has room again, and the call that waited has been sent.")
            case ReplyCut(cap):
                self._events.publish(Throttled(cut_text(cap)))
            case LoopRefused(what, action, has_tools):
                text = loop_text(self._meter.config().account.agent, what, action)
                self._forbid(text, "warn" if action == "off" else action, has_tools)
            case GatewayRefused(headers, has_tools):
                self._refused_by_gateway(headers, has_tools)
            case Event(kind=kind, action=action):
                # The user hears of these from the refusal or from the fence, which has more to say.
                is_told = kind in ("fence", "plan") or (kind in ("breach", "loop") and action != "warn")
                self._events.note(event_text(event), quiet=is_told)

    def begin_turn(self) -> None:
        self.refusal = self.plan_stop = self._waited_for = self._crowding = self._served_at_gateway = None
        self._model_refusal = None
        self._meter.begin_turn()

    def _refused_for_model(self, text: str) -> None:
        """That halts nothing, whatever the action, because the work may go on with another model."""
        if text != self._model_refusal:
            self._events.publish(Throttled(text))
        self._model_refusal, self._waited_for = text, None

    def _refused(self, refusal: Refusal) -> None:
        is_for_models = all(each.standing.budget.scope.model for each in (refusal, *refusal.others))
        if is_for_models and not refusal.self_reported:
            self._refused_for_model(refusal_text(refusal))
            return
        self._model_refusal = None
        earlier, self.refusal, self._sent_at_refusal = self.refusal, refusal, self._meter.calls_sent
        budget, text = refusal.standing.budget, refusal_text(refusal)
        is_repeat = earlier is not None and _kind_of(earlier) == _kind_of(refusal)
        action = max("block", budget.action, self._least_action, key=ACTIONS.index)
        self._waited_for = None
        self._events.note(text, quiet=is_repeat)
        self._events.publish(
            Halt(text, "budget", action, refusal.self_reported, refusal.reason == "exhausted")
        )

    def _stopped_by_plan(self, stop: PlanStop) -> None:
        self._events.note(text := refusal_text(stop), quiet=stop == self.plan_stop)
        self.plan_stop, self._waited_for, self._sent_at_refusal = stop, None, self._meter.calls_sent
        action = max("block", self._least_action, key=ACTIONS.index)
        self._events.publish(Halt(text, "budget", action, ends_with_room=True))

    def _crowded(self, crowding: Crowding) -> None:
        sent = self._meter.calls_sent
        if self._crowding is None or crowding.gave_up or self._sent_at_crowding + CALLS_A_NOTE < sent:
            self._events.publish(Throttled(crowding_text(crowding)))
        self._crowding, self._sent_at_crowding = crowding, sent

    @property
    def is_unserved(self) -> bool:
        """Whether no call has gone through since a budget, here or at a gateway, last refused one."""
        meter = self._meter
        is_refused_here = bool(self.refusal or self.plan_stop) and meter.calls_sent == self._sent_at_refusal
        return is_refused_here or meter.calls_served == self._served_at_gateway

    def reason_for_short_end(self, has_failed: bool) -> Halt | None:
        meter = self._meter
        crowding = self._crowding if self._sent_at_crowding == meter.calls_sent else None
        if crowding and (crowding.gave_up or has_failed):
            waited = crowding_text(crowding._replace(gave_up=True))
            return Halt(f"The work ended because a call got no room. {waited}", "budget")
        if self._waited_for and self._sent_at_wait == meter.calls_sent:
            return Halt(refusal_text(self._waited_for), "budget")
        if meter.ended_on_refusal and self._model_refusal:
            return Halt(self._model_refusal, "budget")
        if meter.ended_on_cut:
            return Halt(ended_on_cut_text(meter.config().account.budgets), "budget")
        return Halt(meter.ended_on_ban, "policy") if meter.ended_on_ban else None

    def _forbid(self, text: str, action: Action, has_tools: bool) -> None:
        self._meter.forbidden(text, has_tools)
        self._events.publish(Halt(text, "policy", action))

    def _refused_by_gateway(self, headers: Mapping[str, str], has_tools: bool) -> None:
        error = headers["x-tallygate-error"]
        if error in _GATEWAY_BUDGETS and Scope(unquote(headers.get("x-tallygate-scope", ""))).model:
            self._meter.refused(has_tools)
            self._refused_for_model(f"{gateway_text(headers)} Other models can still be used.")
        elif error in _GATEWAY_BUDGETS:
            self._served_at_gateway = self._meter.calls_served
            self._events.note(text := gateway_text(headers))
            self._events.publish(Halt(text, "budget", max("block", self._least_action, key=ACTIONS.index)))
        elif error in _GATEWAY_HALTS:
            self._forbid(_GATEWAY_HALTS[error], "block", has_tools)
        elif error == "model_not_allowed":
            self._meter.forbidden(gateway_ban_text(headers), has_tools)
        elif error == "too_many_calls":
            self._meter.forbidden(gateway_rate_text(headers), has_tools)


def _kind_of(refusal: Refusal) -> tuple[object, ...]:
    return refusal.reason, refusal.standing.budget, refusal.standing.start_ms
