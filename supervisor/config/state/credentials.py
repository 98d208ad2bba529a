"""Tell which variables and settings hold a credential."""

import re

_CREDENTIAL_NAME = re.compile(
    r"(?:KEYS?|TOKEN)\d*(?:_|$)|SECRET|PASSW(?:OR)?D|PASSPHRASE|CREDENTIAL|CONNECTION_STRING|_PWD$"
    r"|(?:^|_)(?:PASS|PAT|AUTH|AUTHORIZATION|BEARER|JWT|COOKIE|DSN)(?:_|$)|^TALLYGATE_DATABASE_URL$",
    re.IGNORECASE,
)
CREDENTIAL_VALUE = re.compile(
    r"://[^/\s:@]*:[^/\s]+@|https?://[^/\s:@]{20,}@|(?:^|[?&; ])password=|authorization: ?\w", re.IGNORECASE
)
MODEL_KEY_VALUE = re.compile(r"(?<![\w-])(?:sk-(?:ant|proj|svcacct|admin|or)-|gsk_|xai-)[\w-]{20,}")
# An option or a URL's parameter that is named for a credential, and is not given the run's token.
_NAMED_IN_TEXT = re.compile(
    r"(?:--|[?&])[\w-]*(?:key|token|secret|password|sig)[\"']?[=, ]+[\"']?(?!\{run_token\})[^\s\"',]",
    re.IGNORECASE,
)
# These make up one list, and git does nothing at all if a part of it is missing.
GIT_CONFIG = re.compile(r"GIT_CONFIG_(?:COUNT|KEY_\d+|VALUE_\d+)")


def is_credential(name: str, value: str) -> bool:
    named = _CREDENTIAL_NAME.search(name) and not GIT_CONFIG.fullmatch(name)
    return bool(named or CREDENTIAL_VALUE.search(value))


def is_private(key: str, value: str) -> bool:
    """Whether a setting's value holds a credential that was written out, and not named as `secret:NAME`."""
    if value.strip().lower().startswith("secret:"):
        return False
    if key == "acp.args" or key.endswith("base_url"):
        has_login = CREDENTIAL_VALUE.search(value) and "{run_token}" not in value
        return bool(has_login or _NAMED_IN_TEXT.search(value) or MODEL_KEY_VALUE.search(value))
    if "{run_token}" in value:
        return False
    if key.startswith("agent."):
        return is_credential(key.removeprefix("agent."), value) or bool(MODEL_KEY_VALUE.search(value))
    return key.endswith(".api_key") or (key == "budget.webhook" and value.strip().lower() != "none")
