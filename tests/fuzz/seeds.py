"""Small inputs for the fuzzer to start from, and words for it to splice in."""

import json
import re

from tests.meter import samples


def encoded(*documents):
    return [json.dumps(document, separators=(",", ":")).encode() for document in documents]


def words_in(inputs, *more):
    quoted = {word for data in inputs for word in re.findall(rb'"[\w./]{1,40}":?', data)}
    return sorted(quoted | set(more))


def update(kind, /, **fields):
    params = {"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
    return {"jsonrpc": "2.0", "method": "session/update", "params": params}


JSON_WORDS = [
    *b'null true false [] {} "" -1 0 0.5 1e9 1e999 NaN -Infinity 99999999999999999999 data: [DONE]'.split(),
    *(b"\\ud83d", b"\\ude00", b"\\u0000", b'\\"', b"\xef\xbb\xbf", b"\n\n", b"\r\n\r\n", b"\r\r", b"\r\n"),
]
_STREAMS = [
    samples.sse(*samples.chat_events()) + samples.DONE,
    samples.sse(*samples.response_events()),
    samples.sse(*samples.message_events()),
    samples.sse(*samples.gemini_events()),
    b': hello\n\ndata: {"usage":{\ndata: "prompt_tokens":1}}\n\ndata: {"error":{}}\n\n',
]
_ANSWERS = encoded(
    samples.chat_reply(cost=0.5, is_byok=True, cost_details={"upstream_inference_cost": 1}),
    samples.chat_reply(cost_in_usd_ticks=7, citation_tokens=3, prompt_tokens_details={"cached_tokens": 5}),
    samples.response(output=[{"type": "web_search_call", "action": {"type": "search"}}], created_at=1),
    samples.message(iterations=[{"type": "fallback_message", "input_tokens": 1}], cache_read_input_tokens=4),
    samples.gemini_reply(promptTokensDetails=[{"modality": "AUDIO", "tokenCount": 2}], totalTokenCount=130),
    {"candidates": [{"groundingMetadata": {"webSearchQueries": ["a"]}}], "usageMetadata": {}},
    {"predictions": [{"embeddings": {"statistics": {"token_count": 3}}}]},
)
REPLIES = [
    *(stream.replace(b"\n", end) for stream in _STREAMS for end in (b"\n", b"\r\n", b"\r")),
    *_ANSWERS,
    *encoded(samples.gemini_events('a "}" \\')),
]
DOCUMENTS = _ANSWERS + encoded(
    {},
    samples.ask(stream=True, n=2, temperature=0.5, service_tier="flex", tools=[{"type": "function"}]),
    samples.ask(stream=True, stream_options={"include_usage": False}, max_tokens=9, seed=1e30),
    samples.ask(text=[{"type": "image_url", "image_url": {"url": "a"}}, {"type": "file"}]),
    samples.ask(thinking={"budget_tokens": 1024}, context_management={"edits": [{"type": "compact"}]}),
    {"input": [{"type": "reasoning", "id": "a"}], "max_output_tokens": 5, "background": True},
    {"prompt": ["a", "b"], "best_of": 2, "max_completion_tokens": 4},
    samples.ask_gemini({"inlineData": {"mimeType": "image/png"}}, tools={"googleSearch": {}}),
    samples.ask_gemini(generation_config={"max_output_tokens": "5", "responseModalities": ["AUDIO"]}),
)
USAGE_LINES = [
    b'KTESIO_USAGE {"sequence":0,"input_tokens":10,"output_tokens":2}\n',
    b'50%\r KTESIO_USAGE {"sequence":1,"input_tokens":9,"output_tokens":2,"cached_tokens":3,"model":"m"}\r\n',
    b"KTESIO_USAGE_OFF\nsay KTESIO_USAGE {}\n\xef\xbb\xbfKTESIO_USAGE",
]
_OPTIONS = [{"optionId": kind, "kind": kind} for kind in ("allow_once", "reject_once", "reject_always")]
_MESSAGES = encoded(
    update("agent_message_chunk", content={"type": "text", "text": "Hi \ud83d"}),
    update("tool_call", toolCallId="t", kind="edit"),
    update("usage_update", used=1, size=2, cost={"amount": 0.5, "currency": "USD"}),
    {"id": 1, "method": "a", "params": {"toolCall": {"toolCallId": "t", "kind": None}, "options": _OPTIONS}},
    {"id": "a", "result": {"stopReason": "end_turn"}},
    {"id": 0, "error": {"code": -32000}},
)
ACP = [*_MESSAGES, b"\n".join(_MESSAGES), b"a banner\r\n" + b"\r\n".join(_MESSAGES[:2] * 2)]
VALUES = [
    *b"$2.50 1,000.00 500k 1.5M 500_000 2,50 1e3 1h30m 250ms 50,80,100 yes ~/a 7d today 2026-03".split(),
    *(b"500k tokens", b"$3 per 1M tokens", b"2 days ago", b"2026-03-31T14:00+02:00", b"agent,label:team"),
    *(b"https://user@[::1]:8/v1/?a#b", b"http://a.test/v1/messages", b"-a 'b c' \"d\"", b'["a", 1]'),
    b'\xef\xbb\xbf"budget.dollars.daily" = "$2"\r\n# a note\r\nacp.args = ["a", 1]\r\n',
    b"model = 'm'\n[labels]\nteam = 1.5\n[agent]\nA = true\nB = {c = 2026-01-01}\n",
]
VALUE_WORDS = [
    *b"usd dollars tokens mtok million per ago utc now yesterday 9999 0001 e99 e-99 :// %00 xn-- ~".split(),
    *b'label: secret: labels. labels team [[a]] """ \\u0000 inf nan 0x 24:00 /chat/completions'.split(),
    *(each.encode() for each in "\u0663\u00b2\u00a0\u0130\u017f\u2028\uff0f"),
]
