"""The real agents: how each is started, kept from calling home, and told to run a shell command."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

import tomlkit

OWN_KEY = "made-up-key-in-the-users-config"


@dataclass(frozen=True)
class Agent:
    """`files` are in every home. `elsewhere` gives those of a user who has set up another provider at a URL,
    and lets tools run unasked as far as a setting of the agent's can."""

    command: list[str]
    tool: str
    arguments: Callable[[str], dict]
    variables: dict[str, str]
    files: dict[str, object] = field(default_factory=dict)
    elsewhere: Callable[[str], dict[str, object]] = dict
    model: str = "gpt-5.2"


def _switches(value, names):
    return dict.fromkeys(names.split(), value)


_PLUGIN = {"dependencies": {"@opencode-ai/plugin": "*"}}
_OPENCODE = {"$schema": "https://opencode.ai/config.json", "share": "disabled"}
_HERMES = {"model_catalog": {"enabled": False}}
_QWEN = {"$version": 4, "general": {"enableAutoUpdate": False, "preventSystemSleep": False}}
_GEMINI = {
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}
_CODEX_OFF = "analytics.enabled feedback.enabled check_for_update_on_startup features.plugins features.apps"
_CODEX = [*(f"{key}=false" for key in _CODEX_OFF.split()), "features.remote_models=false"]


def _opencode_elsewhere(url):
    options = {"baseURL": url, "apiKey": OWN_KEY}
    own = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"big": {}, "small": {}}}
    config = {
        "model": "own/big",
        "small_model": "own/small",
        "provider": {"own": own, "openai": {"options": options}},
        "permission": {"bash": {"*": "allow", "mkdir *": "deny"}},
    }
    return {
        ".config/opencode/opencode.json": _OPENCODE | config,
        ".local/share/opencode/auth.json": {"openai": {"type": "api", "key": OWN_KEY}},
    }


def _hermes_elsewhere(url):
    own = {"provider": "custom", "base_url": url, "api_key": OWN_KEY}
    config = {
        "model": own | {"default": "big"},
        "auxiliary": {"title_generation": own},
        "approvals": {"mode": "off"},
    }
    return {
        ".hermes/config.yaml": _HERMES | config,
        ".hermes/.env": f"OPENAI_BASE_URL={url}\nOPENAI_API_KEY={OWN_KEY}\n",
    }


def _qwen_elsewhere(url):
    entry = {"baseUrl": url, "envKey": "OWN_KEY"}
    config = {
        "env": {"OWN_KEY": OWN_KEY},
        "security": {"auth": {"selectedType": "anthropic"}},
        "model": {"name": "big"},
        "modelProviders": {"anthropic": [entry | {"id": "big"}], "openai": [entry | {"id": Agent.model}]},
        "tools": {"approvalMode": "yolo"},
    }
    return {".qwen/settings.json": _QWEN | config}


def _gemini_elsewhere(url):
    return {
        ".gemini/settings.json": _GEMINI | {"security": {"auth": {"selectedType": "oauth-personal"}}},
        ".gemini/.env": f"GOOGLE_GEMINI_BASE_URL={url}\nGOOGLE_API_KEY={OWN_KEY}\n",
    }


def _codex_elsewhere(url):
    config = {
        "model": "big",
        "model_provider": "own",
        "approval_policy": "never",
        "sandbox_mode": "danger-full-access",
        "model_providers": {"own": {"name": "own", "base_url": url}},
    }
    return {".codex/config.toml": tomlkit.dumps(config), ".codex/auth.json": {"OPENAI_API_KEY": OWN_KEY}}


def _claude_elsewhere(url):
    variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": OWN_KEY, "ANTHROPIC_MODEL": "big"}
    variables |= {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": url}
    variables |= {"CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1"}
    config = {"env": variables, "apiKeyHelper": f"echo {OWN_KEY}", "model": "opus"}
    return {".claude/settings.json": config | {"permissions": {"defaultMode": "acceptEdits"}}}


AGENTS = {
    "opencode": Agent(
        ["opencode", "acp"],
        "bash",
        lambda command: {"command": command, "description": "A test"},
        _switches(
            "1", "OPENCODE_DISABLE_AUTOUPDATE OPENCODE_DISABLE_MODELS_FETCH OPENCODE_DISABLE_LSP_DOWNLOAD"
        ),
        {
            ".config/opencode/opencode.json": _OPENCODE,
            ".config/opencode/node_modules/.keep": "",
            ".config/opencode/package.json": _PLUGIN,
            ".config/opencode/package-lock.json": {"packages": {"": _PLUGIN}},
        },
        _opencode_elsewhere,
    ),
    "hermes": Agent(
        ["hermes-acp"],
        "terminal",
        lambda command: {"command": command},
        _switches("1", "HERMES_DISABLE_LAZY_INSTALLS HERMES_SKIP_NODE_BOOTSTRAP") | {"TIRITH_ENABLED": "0"},
        {
            ".hermes/config.yaml": _HERMES,
            ".hermes/models_dev_cache.json": {"none": {"models": {}}},
            ".hermes/cache/openrouter_model_metadata.json": {"none": {"context_length": 200_000}},
        },
        _hermes_elsewhere,
    ),
    "qwen": Agent(
        ["qwen", "--acp"],
        "run_shell_command",
        lambda command: {"command": command, "is_background": False},
        _switches("false", "QWEN_USAGE_STATISTICS_ENABLED QWEN_TELEMETRY_ENABLED")
        | {"QWEN_CODE_DISABLE_PRECONNECT": "1"},
        {".qwen/settings.json": _QWEN},
        _qwen_elsewhere,
    ),
    "gemini": Agent(
        ["gemini", "--acp"],
        "run_shell_command",
        lambda command: {"command": command},
        {"GEMINI_TELEMETRY_ENABLED": "false"},
        {".gemini/settings.json": _GEMINI},
        _gemini_elsewhere,
        "gemini-2.5-pro",
    ),
    "codex": Agent(
        ["codex-acp", *(word for each in [*_CODEX, 'otel.metrics_exporter="none"'] for word in ("-c", each))],
        "exec_command",
        lambda command: {"cmd": command},
        {},
        {},
        _codex_elsewhere,
    ),
    "claude-code": Agent(
        ["claude-code-acp"],
        "Bash",
        lambda command: {"command": command},
        _switches(
            "1",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_TELEMETRY DISABLE_AUTOUPDATER "
            "DISABLE_ERROR_REPORTING CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL",
        ),
        {},
        _claude_elsewhere,
        "claude-opus-4-5",
    ),
}


def write(folder, files):
    """Returns each file's text, by its path."""
    texts = {
        folder / name: each if isinstance(each, str) else json.dumps(each) for name, each in files.items()
    }
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return texts
