"""Turn a transcript's calls into the ledger's entries."""

from functools import lru_cache
from pathlib import Path

from ledger.rules.budgets import labels_text
from ledger.rules.details import Details
from ledger.rules.imports import IMPORTED, UNLISTED, key_of, run_of
from ledger.rules.plain_text import MAX_LABEL_CHARACTERS, as_one_line
from ledger.rules.usage import Series, Sums
from ledger.transactions.imports import ImportedCall
from meter.pricing.costs import Cost
from supervisor.config.planning.repository import git_labels, without_credential
from supervisor.reports.transcripts.matching import Match
from supervisor.reports.transcripts.rows import Place

# Thousands of calls in a row have the same of each.
_run_of, _conversation_key, _series = lru_cache(run_of), lru_cache(key_of), lru_cache(Series)


def entry_of(agent: str, provider: str, match: Match, cost: Cost) -> ImportedCall:
    call, run, was_seen = match
    details = Details(
        request_id=as_one_line(call.request_id),
        service_tier=dict(call.variant).get("service_tier", ""),
        reasoning_tokens=call.passes[0].details.get("output_reasoning_tokens"),
        parts=cost.parts,
        fees=cost.fees,
        price_gaps=cost.gaps,
        session=call.session,
        subagent=UNLISTED if call.is_unlisted else call.subagent,
        added_bytes=call.gain.added_bytes,
        tool_results=call.gain.results,
        result_counts=call.gain.counts,
        program=agent,
        purpose=call.purpose or ("subagent" if call.subagent else ""),
    )
    series = _series(
        run.agent if run else agent,
        run.labels if run else labels_at(call.place),
        provider,
        call.model,
        "self-reported",
        "transcript" if was_seen else "imported",
        "",
        "ok",
        cost.priced_by or "",
        IMPORTED,
        details.marks if cost.gaps else "",
    )
    is_turn = not (call.is_unlisted or (run and not was_seen) or call.purpose == "side")
    # What goes on without the meter is counted as a fork of the part that was metered.
    own, metered = f"{call.session}/{call.subagent}", f"{call.session}/{call.subagent}/metered"
    parent = f"{call.forked_from}/" if call.forked_from and not call.subagent else metered
    return ImportedCall(
        key_of(f"{agent} {call.id}"),
        _conversation_key(metered if run else own) if is_turn else None,
        _conversation_key(parent),
        call.at_ms,
        run.id if run else _run_of(agent, call.session),
        series,
        Sums(1, *call.usage, cost.nanos or 0),
        details,
    )


@lru_cache(maxsize=4_096)
def labels_at(place: Place) -> str:
    """The same labels that a metered run would have had there."""
    repository = without_credential(place.remote) or _repository_at(place.folder)
    # The folder may be gone, but a branch shows that it was in a repository.
    names = {"repo": repository or (place.branch and Path(place.folder).name), "branch": place.branch}
    return labels_text({key: as_one_line(name[:MAX_LABEL_CHARACTERS]) for key, name in names.items() if name})


@lru_cache(maxsize=4_096)
def _repository_at(folder: str) -> str:
    return git_labels(Path(folder)).get("repo", "") if Path(folder).is_absolute() else ""
