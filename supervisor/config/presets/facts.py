"""The types of the tables in presets.toml, and what each field means."""

# msgspec gives each instance its own copy of an empty default.

from typing import Any

from msgspec import Struct

from supervisor.config.presets.providers import Api
from supervisor.config.presets.remedies import Remedies


class _Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True): ...


class JsonFile(_Table, frozen=True):
    """A JSON file that is written to the run's folder."""

    document: dict[str, Any] = {}
    # The document is merged over the first of these files that exists.
    over: list[str] = []
    # The document is merged over what the user gave with this flag.
    flag: str | None = None


class Assignments(_Table, frozen=True):
    """The configuration key and the variable in which the user may keep a list of NAME=value."""

    key: str
    variable: str


class PermissionRules(_Table, frozen=True):
    """The configuration key and the variable that hold the user's rules for these tools."""

    key: str
    variable: str
    tools: list[str]


class Layer(_Table, frozen=True):
    """Changes to an agent's arguments, variables and files. Values may hold placeholders."""

    env: dict[str, str] = {}
    # Variables, unless the user has set them.
    default_env: dict[str, str] = {}
    # Variables of the user's to remove. The lists of all the layers count.
    unset: list[str] = []
    # For each variable, the text that goes before or after its value, and the separator between them.
    prepend: dict[str, list[str]] = {}
    append: dict[str, list[str]] = {}
    # For each variable that holds JSON, a document that is merged over it.
    json: dict[str, dict[str, Any]] = {}
    # Each file, by the variable that gets its path.
    files: dict[str, JsonFile] = {}
    # The variables of each .env file that is written to the run's folder.
    dotenv: dict[str, dict[str, str]] = {}
    # A list of the user's that would outrank those files, so ours are added to its end.
    assignments: Assignments | None = None
    # Arguments, unless the user gave the flag or one of its aliases.
    flags: dict[str, str] = {}
    # `-c key=value` arguments, unless the user gave that key.
    overrides: dict[str, Any] = {}
    # The command for each of Codex's hook events. codex.py adds them to the user's, and trusts them.
    codex_hooks: dict[str, str] = {}
    # Rules that are turned into "ask", except those that deny.
    rules: PermissionRules | None = None


class Route(Layer, frozen=True):
    """The layer for one provider, or for `other` hosts."""

    api: Api = "openai"
    # The default model.
    model: str | None = None
    # A pattern for the user's choices of model that this provider serves. Its group is the bare name.
    own_model: str = "(.*)"
    # An agent that `chooses_model` cannot choose one at this provider.
    needs_model: bool = False


class OwnConfig(_Table, frozen=True):
    """Where the user's configuration of the agent is."""

    # The weakest comes first. `$NAME` is JSON in a variable, and `**/` looks in each folder from the
    # repository's root down to the agent's.
    sources: list[str]
    # The key of the model, and a variable that outranks it.
    model: str
    model_variable: str = ""
    # The variable that names the agent's folder, with its usual value.
    defaults: dict[str, str] = {}


class History(_Table, frozen=True):
    """The agent's transcripts."""

    files: str
    # The type of a record that holds a model's reply.
    reply: str
    # The file that gives the session of a process, for an agent that does not keep its transcripts open.
    process: str | None = None


class Resume(_Table, frozen=True):
    """How the command that started a session is changed into one that resumes it."""

    # What is added to the command, and where a saved session is in the agent's folder. Both hold {session}.
    arguments: list[str]
    transcript: str
    # The flags that take no value, and those that take several. Any other flag takes one.
    switches: list[str]
    lists: list[str] = []
    # The flags that choose a session or belong to the first prompt.
    dropped: list[str] = []
    # The subcommands that stay. All other plain words go, because they are the prompt or choose a session.
    subcommands: list[str] = []


class LoginStatus(_Table, frozen=True):
    """The arguments that ask which login the agent has, and the endpoint for each word of the answer."""

    arguments: list[str]
    endpoints: dict[str, str]


class Facts(_Table, frozen=True):
    """All that is known about one agent."""

    # Its programs and packages.
    commands: list[str]
    # Whose keys supply the upstreams when none is named, in order of preference.
    providers: list[str]
    routes: dict[str, Route]

    # It speaks ACP only as one of these programs, or with one of these arguments.
    acp_words: list[str] = []
    # What to do in place of `run`, for an agent whose plain program has no ACP at all.
    acp_advice: str | None = None
    # The session mode in which it asks before it runs a tool. It is set when nobody attends the agent.
    acp_mode: str | None = None
    # Subcommands that call no model.
    idle_words: list[str] = []
    # The commands of two words below those that do call one, each with a layer that applies last.
    working: dict[str, Layer] = {}
    # Flags and subcommands that hand the work to a background service, another program or a cloud.
    elsewhere_words: list[str] = []
    # The arguments that make the plain program answer one prompt and exit, and other words for the first.
    one_prompt: list[str] = []
    one_prompt_aliases: list[str] = []
    # The flags that name a folder for it to work in, in the place of the current one.
    folder_flags: list[str] = []
    # Other spellings of its flags.
    aliases: dict[str, list[str]] = {}

    own: OwnConfig | None = None
    history: History | None = None
    resume: Resume | None = None
    remedies: Remedies | None = None
    # The variables, or the plain program's flag, that keep `doctor`'s session out of its history. Without
    # them, `doctor` gives it a temporary folder with a copy of its settings.
    unrecorded: dict[str, str] = {}
    unrecorded_flag: str | None = None
    # The variable that names a script which it runs before each of its tools' commands.
    command_script: str | None = None
    # Variables with which the preset routes the agent itself. Its tools get the user's values.
    own_variables: list[str] = []
    # The name that it gives over ACP, if the preset patches its code.
    patches: str | None = None
    # The warning for a patch that did not apply, if the agent is routed even so.
    unpatched: str | None = None
    # Defaults for Tallygate's own settings.
    settings: dict[str, str] = {}

    # It can use several providers at once, so each upstream's route applies.
    several: bool = False
    # The variable with which the user turns on each cloud. It counts only if no key is found.
    clouds: dict[str, str] = {}
    # The route for a host that is no known provider's.
    unknown_host: str = "other"
    # Where the key goes, if the agent must be given its token for another header.
    key_header: str | None = None
    # Other variables in which users keep a gateway's key, each with the header that it goes in.
    gateway_keys: dict[str, str] = {}
    # Hosts that take only the agent's own login.
    login_hosts: list[str] = []
    login_status: LoginStatus | None = None

    # It picks its own model, and is given one only if its pick is another provider's.
    chooses_model: bool = False
    # Variables that name models, which its settings may hold under `env`.
    model_variables: list[str] = []
    # The keys of its configuration that name small and sub-agent models.
    other_models: list[str] = []

    # The layers, in the order in which they apply.
    always: Layer | None = None
    # Over ACP.
    asking: Layer | None = None
    # When Tallygate rejects permission requests.
    rejecting: Layer | None = None
    # Inside a fence, unless the user's configuration has the key `fenced_unless`.
    fenced: Layer | None = None
    fenced_unless: str = ""
    # If a call may wait for a top-up.
    waiting: Layer | None = None
    # The rest apply only if a proxy is offered. The route comes after this one.
    routed: Layer | None = None
    # If a key pays.
    keyed: Layer | None = None
    # If the agent's own login pays.
    login: Layer | None = None
    login_outside_acp: Layer | None = None
    # Unless the user has typed one of the `elsewhere_words`.
    staying: Layer | None = None
    # How its model gets notices, unless `budget.notices` is off. The second is used instead for an ACP
    # adapter or a script of the user's, which may not pass arguments on.
    notices: Layer | None = None
    notices_without_arguments: Layer | None = None
    # How an interactive session shows the run's status, unless `status_line` is off.
    status_line: Layer | None = None
    # This takes its place if the user's configuration has one of these keys, which it would override.
    status_message: Layer | None = None
    status_line_keys: list[str] = []
