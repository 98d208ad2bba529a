"""What an upstream does with our edits to a request, learnt from its answers."""

import re
from typing import NamedTuple

from ledger.admission import MAX_WRITTEN_CAP
from meter.dialects.base import Dialect, Request
from meter.dialects.chat import asking_for_usage

_REASONING_MODEL = re.compile(r"(?:^|/)(?:o\d|gpt-[5-9])")
_ABOUT_CAP = re.compile(
    r"max[_ ]?(?:completion|output|new)?[_ ]?tokens|output tokens|in the (?:completion|output)"
)
_ABOUT_FIELD = re.compile(
    r"unsupported|unknown|unrecogni[sz]ed|unexpected|extra|not (?:supported|permitted|allowed)|instead"
)
_ABOUT_SIZE = re.compile(r"too (?:large|high|big)|at most|less than|exceed|range|maximum|greater than|<=| > ")
_NUMBER = re.compile(r"(?<![\w.-])\d{1,3}(?:,\d{3})+(?!\d)|(?<![\w.-])\d{3,9}(?![\w-])")
_LEAST_STATED_LIMIT = 512


class Quirks(NamedTuple):
    # The fields that a cap may be written to, the one to use first. With none, a call has no bound.
    cap_fields: tuple[str, ...]
    # Fields that the upstream takes, but does not obey.
    ignored_fields: tuple[str, ...] = ()
    max_cap: int = MAX_WRITTEN_CAP
    # None until a stream that we asked for usage has been taken or rejected.
    takes_stream_options: bool | None = None
    # It can bill output past any cap.
    overruns: bool = False


class Edit(NamedTuple):
    body: bytes
    cap: int | None
    asked_for_usage: bool


def expected_quirks(dialect: Dialect, provider: str, model: str) -> Quirks:
    """`max_tokens` is the safer guess: a server that wants the other name says so, but not the reverse."""
    fields = dialect.cap_fields
    if len(fields) > 1 and provider in ("deepseek", "ollama"):
        return Quirks(fields[:1], ignored_fields=fields[1:])
    if provider in ("openai", "azure") or _REASONING_MODEL.search(model):
        fields = fields[::-1]
    # xAI's cap does not cover reasoning.
    return Quirks(fields, overruns=provider == "x-ai")


def own_cap(request: Request, quirks: Quirks) -> int | None:
    if not request.caps:
        return None
    return max(
        (cap for field, cap in request.caps.items() if field not in quirks.ignored_fields), default=None
    )


def edited(dialect: Dialect, body: bytes, request: Request, quirks: Quirks, cap: int | None) -> Edit:
    if cap is not None:
        fields = tuple(request.caps) if own_cap(request, quirks) else quirks.cap_fields[:1]
        cap = min([cap, *request.caps.values()])
        body = dialect.with_cap(body, fields, cap)
    asks = request.omits_usage and quirks.takes_stream_options is not False
    return Edit(asking_for_usage(body) if asks else body, cap, asks)


def after_rejection(quirks: Quirks, request: Request, edit: Edit, error: str) -> Quirks | None:
    """What to try next after a 400 or 422; None if our edits are not the cause."""
    error = error.lower()
    if edit.asked_for_usage and ("stream_options" in error or "include_usage" in error):
        return quirks._replace(takes_stream_options=False)
    if edit.cap is not None and _ABOUT_CAP.search(error):
        ours = not own_cap(request, quirks)
        if ours and _ABOUT_FIELD.search(error) and not _ABOUT_SIZE.search(error):
            return quirks._replace(cap_fields=quirks.cap_fields[1:])
        # Trust a limit that the message states once; if that fails too, the number meant something else.
        stated = [int(number.replace(",", "")) for number in _NUMBER.findall(error)]
        limits = [
            n for n in stated if _LEAST_STATED_LIMIT <= n < edit.cap and quirks.max_cap == MAX_WRITTEN_CAP
        ]
        smaller = max(limits, default=edit.cap // 2)
        if smaller >= request.min_cap:
            return quirks._replace(max_cap=smaller)
        return quirks._replace(cap_fields=quirks.cap_fields[1:], max_cap=MAX_WRITTEN_CAP) if ours else None
    if edit.asked_for_usage and quirks.takes_stream_options is None:
        return quirks._replace(takes_stream_options=False)
    return None


def after_overrun(quirks: Quirks, request: Request) -> Quirks:
    """The upstream billed more output than the cap allowed. Try the other field; then stop relying on one."""
    used = tuple(request.caps) if own_cap(request, quirks) else quirks.cap_fields[:1]
    others = tuple(field for field in quirks.cap_fields if field not in used)
    if others and not quirks.ignored_fields:
        return quirks._replace(cap_fields=others, ignored_fields=used)
    return quirks._replace(overruns=True)
