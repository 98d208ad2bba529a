"""After `tallygate init`, a plain `claude` is metered, once, and `--undo` leaves no trace."""

import os
import shutil
import subprocess
import sys
import venv

import pytest

from supervisor.cli.try_out.checks.machine import examine_machine
from supervisor.config.planning import shims
from supervisor.config.state.home import Home
from tests.requirements import lacking
from tests.supervisor.config.planning.test_shims import CLAUDE, program
from tests.supervisor.operating import calls, cli, state_folder


@pytest.fixture
def home(tmp_path, monkeypatch):
    (home := tmp_path / "it's home").mkdir()
    program(home / "bin" / "claude", CLAUDE)
    for name in ("ZDOTDIR", "XDG_CONFIG_HOME", "BASH_ENV"):
        monkeypatch.delenv(name, raising=False)
    variables = {"HOME": home, "PATH": f"{home}/bin:{os.defpath}", "SHELL": "/bin/bash"}
    for name, value in {**variables, "TALLYGATE_HOME": home / "data" / "state"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(home)
    return home


@pytest.fixture
def shim(home, upstream):
    cli("init", "--yes", "--budget", "$1")
    cli("config", "set", "metering.upstream_base_url", upstream.url)
    cli("config", "set", "provider.api_key", "made-up-key")
    return state_folder() / "shims" / "claude"


def start(*command, **options):
    options.setdefault("input", "")
    return subprocess.run(command, capture_output=True, text=True, start_new_session=True, **options)


def snapshot(home):
    return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in home.rglob("*")}


@pytest.mark.parametrize("shell", ["bash -lc", "bash -i", "zsh -lc", "zsh -i", "fish -c"])
def test_each_shell_finds_the_shim_first(home, monkeypatch, shell):
    name, flags = shell.split()
    if not shutil.which(name):
        lacking(f"{name} is not installed")
    monkeypatch.setenv("SHELL", f"/bin/{name}")
    cli("init", "--yes")
    question = "command -v claude"
    if flags == "-i":
        # An installer has added its folder after our line.
        with (home / f".{name}rc").open("a") as file:
            file.write('export PATH="$HOME/bin:$PATH"\n')
    done = start(name, flags, input=question + "\n") if flags == "-i" else start(name, flags, question)
    assert done.stdout.splitlines()[-1].endswith(str(state_folder() / "shims" / "claude")), done.stderr


def test_a_plain_claude_is_metered_and_held_to_the_default_budget(shim, upstream):
    assert start("bash", "-lc", "claude -p 'a  $b'").stdout == "-p|a  $b\n"
    assert (start(shim, "--version").stdout, [call["agent"] for call in calls()]) == ("1.0\n", ["claude"])
    cli("init", "--yes", "--budget", "1 tokens")
    assert (start(shim, "-p", "hi").returncode, len(upstream.calls)) == (7, 1)


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_an_alias_for_the_agents_path_is_metered_and_keeps_its_arguments(home, shim, shell):
    if not shutil.which(shell):
        lacking(f"{shell} is not installed")
    program(home / "local" / "claude", CLAUDE)
    program(home / "bin" / "claude", "#!/bin/sh\nexit 1\n")
    (home / f".{shell}rc").write_text("""alias claude="~/local/claude 'a  b'"\n""")
    assert "alias" not in cli("init", "--yes").stderr
    assert "a  b|c\n" in start(shell, "-i", input="true\nclaude c\n").stdout
    assert len(calls()) == 1


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_an_alias_that_is_added_after_our_line_is_metered_from_the_first_command(home, shim, shell):
    if not shutil.which(shell):
        lacking(f"{shell} is not installed")
    program(home / "local" / "claude", CLAUDE)
    (startup := home / f".{shell}rc").touch()
    cli("init", "--yes")
    startup.write_text(f"{startup.read_text()}alias claude='~/local/claude'\n")
    assert "c|d\n" in start(shell, "-i", input="claude c d\n").stdout
    assert len(calls()) == 1


def test_an_agent_that_only_an_alias_leads_to_gets_a_shim(home, upstream):
    (home / "bin").rename(home / "local")
    (home / ".bashrc").write_text("alias claude='~/local/claude'\n")
    assert f"Found claude at {home}/local/claude" in cli("init", "--yes").stdout
    cli("config", "set", "metering.upstream_base_url", upstream.url)
    cli("config", "set", "provider.api_key", "made-up-key")
    assert "c|d\n" in start("bash", "-i", input="claude c d\n").stdout
    assert len(calls()) == 1


@pytest.mark.parametrize("command", [["claude"], ["SHIM"], ["timeout", "600", "SHIM"]], ids=" ".join)
def test_exec_meters_once_with_the_users_shims_on_the_path(shim, tallygate, command):
    words = [shim if word == "SHIM" else word for word in command]
    path = f"{shim.parent}:{os.environ['PATH']}"
    done = tallygate("exec", "--", *words, "-p", "hi", env={"PATH": path}, code=0)
    assert (done.stdout, len(calls()), "inside it" in done.stderr) == ("-p|hi\n", 1, False)


def test_the_users_shim_inside_a_run_starts_a_nested_run(shim, tallygate):
    done = tallygate("exec", "--", "env", "-i", "sh", "-c", '"$0" -p hi', shim, code=0)
    assert (done.stdout, len(calls()), "inside it" in done.stderr) == ("-p|hi\n", 1, True)


def test_a_shim_follows_an_agent_that_has_moved(shim, home):
    (home / "bin" / "claude").unlink()
    newer = program(home / "newer" / "claude", "#!/bin/sh\necho 2.0\n")
    variables = {**os.environ, "PATH": f"{shim.parent}:{newer.parent}:{os.defpath}"}
    assert start("claude", "--version", env=variables).stdout == "2.0\n"
    newer.unlink()
    said = start("claude", "--version", env=variables).stderr
    assert "'claude' was not found" in said
    assert "Install claude again, or remove" in said


def test_doctor_tries_the_real_program_without_the_default_limit(shim, tallygate, upstream):
    cli("init", "--yes", "--budget", "1 tokens")
    tallygate("doctor", "--", "claude", env={"PATH": f"{shim.parent}:{os.environ['PATH']}"}, code=0)
    assert (upstream.calls, calls()) == ([], [])


@pytest.mark.parametrize("names_its_copy", [False, True])
def test_an_editor_can_start_the_shim_without_the_shells_variables(shim, home, names_its_copy):
    copy = [program(home / "extension" / "claude", CLAUDE)] if names_its_copy else []
    variables = {name: os.environ[name] for name in ("HOME", "XDG_STATE_HOME", "PYTHON_KEYRING_BACKEND")}
    done = start(shim, *copy, "-p", "hi", env={**variables, "PATH": os.defpath})
    assert (done.stdout, len(calls())) == ("-p|hi\n", 1), done.stderr


@pytest.mark.parametrize("file", ["config.toml", "ledger.db"])
def test_a_damaged_state_folder_starts_nothing_and_the_real_program_is_named(shim, upstream, file):
    (state_folder() / file).write_text("Neither TOML nor a database. " * 100)
    done = start(shim, "-p", "hi")
    assert (done.returncode > 0, done.stdout, upstream.calls) == (True, "", [])
    assert "To start the real program, unmetered, run: " in done.stderr


@pytest.mark.parametrize("has_python", [False, True])
def test_a_broken_shim_starts_nothing_and_names_the_real_program(home, tmp_path, monkeypatch, has_python):
    if has_python:
        venv.create(tmp_path / "empty", symlinks=True)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "empty" / "bin" / "python"))
    shims.write_shims(tmp_path / "shims", ["claude"], durable=False)
    path = f"{tmp_path}/shims:{os.environ['PATH']}"
    done = start("claude", "--version", env={"PATH": path})
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (127, "", False)
    assert f"unmetered, run: {home}/bin/claude\n" in done.stderr
    assert "unmetered" not in start("claude", env={"PATH": path, "TALLYGATE_PARENT": "{}"}).stderr


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
@pytest.mark.parametrize("content", [b"", b"no newline", b"\xff\r\n\r\n"])
def test_undo_leaves_no_trace(home, monkeypatch, shell, content):
    monkeypatch.setenv("SHELL", shell)
    (home / "kept").write_bytes(content)
    (home / ".bashrc").symlink_to("kept")
    before = snapshot(home)
    for budget in ("$1", "500k"):
        cli("init", "--yes", "--budget", budget)
    assert (home / "kept").read_bytes().count(b"# Tallygate") == 1
    cli("init", "--undo")
    assert cli("init", "--undo").stdout == "There is nothing to undo.\n"
    assert snapshot(home) == before


def test_undo_is_recorded_in_the_ledger_that_is_in_use(home, monkeypatch):
    monkeypatch.setenv("TALLYGATE_DATABASE_URL", f"sqlite:///{home.parent}/other.db")
    cli("budget", "set", "$5", "--all")
    cli("init", "--yes", "--budget", "$1")
    cli("init", "--undo")
    assert cli("audit").stdout.count("defaults.set") == 2
    assert not (state_folder() / "ledger.db").exists()


def test_undo_keeps_what_the_user_had_and_added(home):
    cli("config", "set", "budget.dollars.per_run", "$7")
    (home / ".bashrc").write_text("first")
    cli("init", "--yes", "--budget", "$1")
    for name in (".bashrc", ".profile"):
        with (home / name).open("a") as file:
            file.write("later\n")
    cli("init", "--undo")
    assert [(home / name).read_text() for name in (".bashrc", ".profile")] == ["first\nlater\n", "later\n"]
    assert cli("config", "get", "budget.dollars.per_run").stdout == "$7\n"


def test_it_asks_before_it_changes_anything(home):
    before = snapshot(home)
    assert "--yes" in cli("init", input="2\n", code=2).stderr
    assert snapshot(home) == before
    said = cli("init", input="lots\n2.50\nn\ny\n").stdout
    assert ((home / ".bashrc").exists(), (home / ".profile").exists()) == (False, True)
    assert ".bashrc was not edited" in said
    assert cli("config", "get", "budget.dollars.per_run").stdout == "$2.50\n"


def test_it_says_who_pays_and_warns_of_a_budget_too_small_for_a_chatgpt_plan(home, monkeypatch):
    program(home / "bin" / "codex", "#!/bin/sh\n")
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    done = cli("init", "--yes", "--budget", "$2")
    assert ("the key in OPENAI_API_KEY" in done.stdout, done.stderr) == (True, "")
    cli("config", "set", "provider.own_login", "true")
    done = cli("init", "--yes")
    assert ("the key in" in done.stdout, "may refuse every call" in done.stderr) == (False, True)
    assert cli("init", "--yes", "--budget", "$10").stderr == ""


def test_an_agent_that_a_budget_would_always_refuse_gets_no_shim(home):
    program(home / "bin" / "gemini", "#!/bin/sh\n")
    (home / ".bashrc").write_text('alias claude="~/bin/my-wrapper"\n')
    done = cli("init", "--yes")
    assert [each.name for each in (state_folder() / "shims").glob("[a-z]*")] == ["claude"]
    assert ("GEMINI_API_KEY" in done.stdout, "an alias for a path" in done.stderr) == (True, True)


async def test_doctor_says_when_a_plain_agent_would_not_be_metered(home):
    async def said(path):
        return " ".join((await examine_machine(Home.open(), {"PATH": path})).notes)

    assert f"it starts {home}/bin/claude. Run: tallygate init" in await said(f"{home}/bin")
    cli("init", "--yes")
    assert "Open a new terminal" in await said(f"{home}/bin")
    assert "not metered" not in await said(f"{state_folder()}/shims:{home}/bin")
