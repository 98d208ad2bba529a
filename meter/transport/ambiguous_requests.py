"""Refuse a request that an upstream could read in another way than we do.

A budget and a policy are checked against our reading, so it must be the only one.
"""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote_plus

import orjson
from multidict import MultiMapping

from meter.charging.proxy_replies import ProxyReply, ProxyReplyError
from meter.dialects import Route
from meter.wire.json_values import Document, part, whole

_METHOD_HEADERS = ("x-http-method-override", "x-http-method", "x-method-override")
_METHOD_PARAMETERS = ("$httpmethod", "httpmethod", "_method", *_METHOD_HEADERS)
# Headers that say how to read the body, or that choose a price.
_CHECKED_HEADERS = ("content-type", "content-encoding", "x-amzn-bedrock-", "x-vertex-ai-")
# Google's servers take these for any API. Each can hide the usage in a reply.
_REPLY_HEADERS = ("x-goog-fieldmask", "x-goog-encode-response-if-executable")
_REPLY_PARAMETERS = ("fields", "callback")
_READABLE_FORMATS = ("json", "sse")
# They take any other parameter than these for a field of the request, or for a way to read it.
_HARMLESS_PARAMETERS = frozenset(
    {"alt", "key", "apikey", "accesstoken"}
    | {"prettyprint", "quotauser", "userproject", ".xgafv", "apiversion", "beta"}
)
# The fields that decide what a call costs, in the dialects whose servers ignore those that they do not know.
_CHECKED_FIELDS = frozenset(
    {"model", "models", "fallbacks", "service_tier", "speed", "inference_geo", "stream", "stream_options"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens", "n", "best_of", "thinking", "reasoning"}
    | {"messages", "input", "prompt", "system", "instructions", "previous_response_id", "conversation"}
    | {"tools", "max_tool_calls", "web_search_options", "plugins", "mcp_servers", "context_management"}
    | {"background", "audio", "prediction", "preset", "include_usage"}
)
_OPTIONS = ("stream_options", "generationConfig", "generation_config", "inferenceConfig")
_COUNTS, _SWITCHES = ("n", "best_of"), ("stream", "background")
_READ_AS_JSON = re.compile(
    r"(application/([\w.-]+\+)?json|application/octet-stream|text/plain)"
    r'(\s*;\s*charset="?(utf-?8|us-ascii|iso-8859-1)"?)?',
    re.IGNORECASE,
)


def check_head(method: str, route: Route, headers: MultiMapping[str], query: str) -> None:
    """Raises ProxyReplyError."""
    has_usage = route.billing in ("metered", "fetch", "search")
    for header, value in headers.items():
        # Servers that follow CGI take an underscore for a hyphen.
        name = header.lower().replace("_", "-")
        if name in _METHOD_HEADERS and value.strip().upper() != method:
            raise _refusal("It names another method in a header.")
        if name in _REPLY_HEADERS and has_usage:
            raise _refusal("It has a header that could hide the usage in the reply.")
        if name.startswith(_CHECKED_HEADERS) and ("_" in header or len(set(headers.getall(header))) > 1):
            raise _refusal("A header about its body or its price is repeated or misspelt.")
        if name == "connection" and any(each in value.lower() for each in _CHECKED_HEADERS):
            raise _refusal("Its Connection header would remove a header about its body or its price.")
    if len(headers.getall("Content-Encoding", ())) > 1:
        raise ProxyReplyError(ProxyReply.BAD_ENCODING)
    for name, value in parameters_in(query):
        if name in _METHOD_PARAMETERS and value.strip().upper() != method:
            raise _refusal("It names another method in its query.")
        name = name.removeprefix("$")
        if has_usage and (name in _REPLY_PARAMETERS or (name == "alt" and value not in _READABLE_FORMATS)):
            raise _refusal("Its query could hide the usage in the reply.")


def check_body(route: Route, query: str, body: bytes, document: Document) -> None:
    """`document` is our reading of `body`. Raises ProxyReplyError."""
    is_google = route.dialect.key_header == "x-goog-api-key"
    if _has_conflicting_keys(body, document):
        raise _refusal("Its JSON gives one key two values.")
    for fields in (document, *(part(document[each]) for each in _OPTIONS if each in document)):
        _check_spelling(fields, is_google)
    # Lenient servers turn "5" into a number, and "yes" into true.
    if any(document.get(field) and whole(document[field]) is None for field in _COUNTS) or any(
        document.get(field) and document[field] is not True for field in _SWITCHES
    ):
        raise _refusal("A field that must be a whole number, or true or false, is something else.")
    for name, value in parameters_in(query):
        if re.sub("[$_-]", "", name) in _HARMLESS_PARAMETERS or name in _METHOD_PARAMETERS:
            continue
        is_field = is_google or name.startswith("$") or re.split(r"[.\[]", name)[0] in _CHECKED_FIELDS
        given = document.get(name)
        if is_field and value != ("true" if given is True else given):
            raise _refusal("Its query could change a field of its body.")


def is_read_as_json(content_type: str) -> bool:
    """Whether a server that takes a body of this type at all takes it for the JSON that we read."""
    return not content_type or bool(_READ_AS_JSON.fullmatch(content_type))


def parameters_in(query: str) -> Iterator[tuple[str, str]]:
    """Each name, in lower case, with its value. Some servers split at a semicolon too."""
    for pair in filter(None, re.split("[&;]", query)):
        name, _, value = pair.partition("=")
        yield unquote_plus(name).strip().casefold(), unquote_plus(value)


def _check_spelling(fields: Document, is_google: bool) -> None:
    """Servers that are written in Go ignore letter case, and Google's take camelCase for snake_case."""
    seen: dict[str, Any] = {}
    for field, value in fields.items():
        folded = field.casefold()
        if folded != field and folded in _CHECKED_FIELDS:
            raise _refusal("A field that decides its cost is not in lower case.")
        if seen.setdefault(folded.replace("_", "") if is_google else folded, value) != value:
            raise _refusal("Its JSON spells one field in two ways, with two values.")
    # We change only one of them.
    if is_google and len(seen) < len(fields):
        raise _refusal("Its JSON spells one field in two ways.")


def _has_conflicting_keys(body: bytes, document: Document) -> bool:
    """Of a repeated key we read the last value, and some servers read the first."""
    try:
        if (again := orjson.dumps(document)) == body:
            return False
        # A key that was dropped takes its colon with it. Only an escaped colon could make up for that.
        if again.count(b":") == body.count(b":") and not re.search(rb"\\u003[aA]", body):
            return False
    except orjson.JSONEncodeError:
        pass
    conflicts = []

    def as_object(pairs: list[tuple[str, Any]]) -> Document:
        fields = dict(pairs)
        if len(fields) < len(pairs) and any(fields[field] != value for field, value in pairs):
            conflicts.append(True)
        return fields

    json.loads(body.decode("utf-8-sig", "replace"), object_pairs_hook=as_object)
    return bool(conflicts)


def _refusal(why: str) -> ProxyReplyError:
    return ProxyReplyError(ProxyReply.AMBIGUOUS, f"{ProxyReply.AMBIGUOUS.value[2]} {why}")
