"""The environment that an agent inherits: ours, without the credentials that it may not have."""

import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from supervisor.config.presets.providers import PROVIDERS
from supervisor.config.state.credentials import CREDENTIAL_VALUE, GIT_CONFIG, MODEL_KEY_VALUE, is_credential
from supervisor.process.processes import PARENT_MARKER

PROVIDER_KEYS = frozenset(name for provider in PROVIDERS.values() for name in provider.key_variables)
# The ledger's address would let an agent change its budget, and a gateway's key would let it spend elsewhere.
_NEVER_PASSED = PROVIDER_KEYS | {"TALLYGATE_DATABASE_URL", "TALLYGATE_KEY"}
_MODEL_KEY_NAME = re.compile(
    r"(?:^|_)(?:ANTHROPIC|CLAUDE|OPENAI|CODEX|GEMINI|GENAI|VERTEX|BEDROCK|FOUNDRY|OPENROUTER|GROQ|DEEPSEEK"
    r"|MISTRAL|CODESTRAL|XAI|GROK|CEREBRAS|TOGETHER(?:AI)?|MOONSHOT|KIMI|FIREWORKS|COHERE|PERPLEXITY(?:AI)?"
    r"|PPLX|DASHSCOPE|QWEN|ZAI|ZHIPU(?:AI)?|MINIMAX|NVIDIA|SAMBANOVA|DEEPINFRA|NEBIUS|NOVITA|REPLICATE|VOYAGE"
    r"|HF|HUGGING_?FACE|OLLAMA|OPENCODE|COPILOT|CURSOR|AIDER|PORTKEY|(?:LITE)?LLM|AI|TALLYGATE)"
    r"_(?:\w+_)?(?:API_?KEYS?\d*(?:_(?!HELPER)|$)|(?<!CLIENT_)(?:KEY|TOKEN|SECRET)\d*$)"
    r"|^(?:CO|AZURE|LLAMA)_API_KEY$",
    re.IGNORECASE,
)
# A cloud's general credentials pay for Bedrock, Vertex or Azure's models as for anything else.
_CLOUD_CREDENTIAL_NAME = re.compile(
    r"AWS_(?:ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|SECURITY_TOKEN|WEB_IDENTITY_TOKEN_FILE"
    r"|CONTAINER_(?:CREDENTIALS|AUTHORIZATION)_\w+)|CLOUDSDK_AUTH_\w+"
    r"|GOOGLE_(?:APPLICATION_CREDENTIALS\w*|CREDENTIALS|OAUTH_ACCESS_TOKEN|CLOUD_ACCESS_TOKEN)"
    r"|AZURE_(?:CLIENT_SECRET|CLIENT_CERTIFICATE_\w+|FEDERATED_TOKEN_FILE|PASSWORD|AD_TOKEN)"
)
_HEADERS_NAME = re.compile(r"(?:ANTHROPIC|OPENAI|GEMINI_CLI)_CUSTOM_HEADERS")
# A shorter secret is only looked for as a whole value: it could be part of anything.
_MIN_SOUGHT_CHARACTERS = 8
_XDG = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
}


def pays_for_a_model(name: str, value: str) -> bool:
    return bool(
        name in _NEVER_PASSED
        or _MODEL_KEY_NAME.search(name)
        or _CLOUD_CREDENTIAL_NAME.fullmatch(name)
        or MODEL_KEY_VALUE.search(value)
        or (_HEADERS_NAME.fullmatch(name) and CREDENTIAL_VALUE.search(value))
    )


def inherited(
    environment: Mapping[str, str],
    secrets: Collection[str],
    is_attended: bool = False,
    passed: Collection[str] = (),
) -> dict[str, str]:
    """A run that `is_attended` loses only what pays for a model. `passed` has patterns of names to keep.

    A provider's key and each of the `secrets` are removed whatever `passed` says, and under any name.
    """
    keys = [value.strip() for name, value in environment.items() if name in PROVIDER_KEYS]
    sought = [*secrets, *(key for key in keys if len(key) >= _MIN_SOUGHT_CHARACTERS)]

    def is_removed(name: str, value: str) -> bool:
        if name in _NEVER_PASSED or any(
            key in value if len(key) >= _MIN_SOUGHT_CHARACTERS else key == value.strip() for key in sought
        ):
            return True
        if any(fnmatchcase(name.upper(), pattern.upper()) for pattern in passed):
            return False
        return pays_for_a_model(name, value) or (not is_attended and is_credential(name, value))

    removed = {name for name, value in environment.items() if is_removed(name, value)}
    if any(map(GIT_CONFIG.fullmatch, removed)):
        removed.update(filter(GIT_CONFIG.fullmatch, environment))
    return {name: value for name, value in environment.items() if name not in removed}


def withheld(environment: Mapping[str, str], given: Collection[str], secrets: Collection[str]) -> list[str]:
    """The caller's variables that the agent does not get, but for the secrets that Tallygate uses."""
    ours = ("TALLYGATE_DATABASE_URL", PARENT_MARKER)
    return sorted(
        name
        for name, value in environment.items()
        if name not in given and name not in ours and value.strip() not in ("", *secrets)
    )


def withheld_text(names: Sequence[str], is_attended: bool) -> str:
    what = "can pay for a model" if is_attended else "look like credentials"
    text = f"The agent does not get these variables, which {what}: {', '.join(names)}."
    passable = [name for name in names if name not in _NEVER_PASSED]
    return f"{text} To pass one, add --set env.pass={passable[0]}" if passable else text


def direct_to_loopback(environment: Mapping[str, str]) -> dict[str, str]:
    """Variables that keep an agent from sending its calls, and its token, to a forward proxy."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        return {}
    listed = environment.get("no_proxy") or environment.get("NO_PROXY") or ""
    hosts = listed if listed == "*" else f"{listed},127.0.0.1,localhost".lstrip(",")
    return {"NO_PROXY": hosts, "no_proxy": hosts}


def isolated(home: Path) -> dict[str, str]:
    return {"HOME": str(home), **{name: str(home / folder) for name, folder in _XDG.items()}}
