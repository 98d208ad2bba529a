"""One session, three times: alone, under `exec`, and under `exec --fence`. Only what is listed may differ."""

import asyncio
import json
import re

import pytest

from tests.interop.provider import Provider
from tests.interop.sessions import SESSIONS
from tests.interop.user import KEY, TALLYGATE

pytestmark = pytest.mark.timeout(900)
EXEC = (*TALLYGATE, "exec", "--budget", "$50")
WAYS = {"alone": (), "exec": (*EXEC, "--"), "fence": (*EXEC, "--fence", "--")}

# A pattern for each fact that a run may add (+) or lose (-), with the reason.
DIFFERENCES = {
    r".\w+ variable (ANTHROPIC|OPENAI|CODEX)_(API_KEY|BASE_URL)=": "The run's token takes the key's place.",
    r"\+\w+ variable (TALLYGATE_\w+|BASH_ENV|ZDOTDIR|CLAUDE_ENV_FILE)=": "They keep shells routed.",
    r"\+\w+ variable (_?CLAUDE_CODE_(ASSUME_FIRST|PROVIDER_MANAGED|DISABLE_AGENT_VIEW)|(MODEL_PROVIDER|"
    r"CODEX_CONFIG|NO_PROXY)=)|\+hook variable (OPENAI_ORGANIZATION|RUST_LOG)=": "They route the agent.",
    r".\w+ variable NODE_EXTRA_CA_CERTS=": "The fence adds a certificate, to pass on WebFetch's check.",
    r"-[\w-]+ header connection$": "It is about one hop.",
    r"-[\w-]+ header x-codex-installation-id$": "Codex sends it only to OpenAI's own address.",
    r"\+[\w-]+ field (max_output_tokens|max_tool_calls|service_tier)$": "They bound a call's cost.",
    r"\+route POST /v1/(messages/count_tokens|responses/input_tokens)$": "A count bounds a call's cost.",
    r"-route GET /v1/responses$": "A WebSocket cannot be metered, so Codex is made to use HTTP.",
    r"-(route GET /api/claude_code/|file \.claude/remote-settings)": (
        "Claude Code asks for an organisation's settings only with the real key."
    ),
    r"-[\w-]+ beta (cyber-verification-status|mid-conversation-system-clear-at)-": (
        "Claude Code never sends these through a base URL."
    ),
    r"\+[\w-]+ beta tui_extensions_statusline$": "Codex names the feature that shows the status line.",
    r"\+[\w-]+ beta tool-provenance-": "Claude Code sends it with any bearer token.",
}
_RANDOM = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{8,}|\d+")


def cache_marks(value, place=""):
    if isinstance(value, dict):
        if "cache_control" in value:
            yield f"{place} {json.dumps(value['cache_control'], sort_keys=True)}"
        for key, each in value.items():
            yield from cache_marks(each, place or key)
    elif isinstance(value, list):
        for each in value:
            yield from cache_marks(each, place)


def received(session):
    for request in session.user.model.requests:
        yield f"route {request.method} {request.path}"
        if request.call is None or (role := session.role(ask := request.call.ask)) == "side":
            continue
        betas = (request.headers.get(name, "") for name in ("anthropic-beta", "x-codex-beta-features"))
        facts = {
            "model": [ask.model],
            "key": [request.call.key],
            "tool": [*ask.tools, *(each.get("type") for each in ask.body.get("tools", ()))],
            "beta": filter(None, ",".join(betas).split(",")),
            "header": request.headers,
            "field": ask.body,
            "cache mark": cache_marks(ask.body),
        }
        if role == "resumed":
            # An agent takes a prompt before its MCP servers are up, if that is typed soon enough.
            facts["tool"] = [each for each in facts["tool"] if not str(each).startswith("mcp__")]
        yield from (f"{role} {kind} {each}" for kind, found in facts.items() for each in found)


def left_behind(user):
    def general(text):
        for folder in (str(user.folder), re.sub(r"\W|_", "-", str(user.folder))):
            text = text.replace(folder, "FOLDER")
        return _RANDOM.sub("N", re.sub(r"(codex-arg0|snapshot-bash-\d+-)\w+", r"\1", text))

    for reader in ("tool", "hook", "mcp"):
        for variable in filter(None, (user.project / f"{reader}.env").read_text().split("\0")):
            # The shims stand before the user's own folders.
            yield f"{reader} variable {re.sub(r'FOLDER/state/[^:]+:', '', general(variable))}"
    for path in user.home.rglob("*"):
        # Whether SQLite's side files are left depends on which of an agent's threads ends last.
        if path.is_file() and not path.name.endswith(("-shm", "-wal")):
            yield f"file {general(str(path.relative_to(user.home)))}"


async def facts_of(name, folder, start, how):
    folder.mkdir()
    async with Provider().serving(name, folder) as user:
        session = SESSIONS[name](user, start)
        await getattr(session, how)()
    assert {session.role(call.ask) for call in user.model.calls} >= session.roles
    assert set(session.exit_codes) == {0}
    if start:
        await user.check_the_books()
        assert [each for each in user.project.glob("*.env") if KEY in each.read_text()] == []
    return {*received(session), *left_behind(user)}


@pytest.mark.parametrize("how", ["unattended", "interactively"])
@pytest.mark.parametrize("name", SESSIONS)
async def test_a_session_differs_only_as_listed(name, how, tmp_path):
    alone, *others = await asyncio.gather(*(facts_of(name, tmp_path / way, WAYS[way], how) for way in WAYS))
    unlisted = [
        f"{way}: {difference}"
        for way, facts in zip(list(WAYS)[1:], others, strict=True)
        for difference in sorted(
            [*(f"+{each}" for each in facts - alone), *(f"-{each}" for each in alone - facts)]
        )
        if not any(re.match(pattern, difference) for pattern in DIFFERENCES)
    ]
    if unlisted:
        pytest.fail("\n".join(unlisted), pytrace=False)
