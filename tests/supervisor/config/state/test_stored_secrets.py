"""No ordinary read of files shows a stored secret, and none is lost on the way there."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from supervisor.config.state import encryption_keys, secret_file, secrets
from supervisor.config.state.home import Home
from tests.requirements import lacking
from tests.supervisor.conftest import ROOT, TALLYGATE

KEY, OTHER = "sk-made-up-5e1f09c3b7a2", "sk-made-up-other-80d4"
COMMAND = shlex.join(TALLYGATE)
SHOW = ("exec", "--set=agent.SHOWN=secret:A_KEY", "--", "printenv", "SHOWN")


@pytest.fixture
def path():
    return Home.open().secrets


def in_plain_text(*folders):
    folders = folders or (Home.open().root, encryption_keys.folder())
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    return [file.name for file in files if b"sk-made-up" in file.read_bytes()]


def write_plain(path, text=f'A_KEY = "{KEY}"\n'):
    path.touch(mode=0o600)
    path.write_bytes(text.encode())


def test_a_secret_is_encrypted_with_a_private_key_that_is_kept_apart(tallygate, path):
    said = tallygate("secret", "set", "A_KEY", input=KEY, code=0).stderr
    secrets.store(path, "B_KEY", OTHER)
    [key] = encryption_keys.folder().iterdir()
    assert (str(key) in said, key.stat().st_mode & 0o777, in_plain_text()) == (True, 0o600, [])
    assert not key.is_relative_to(path.parent)
    # A service may not have the variables of the shell in which the secret was stored.
    assert tallygate(*SHOW, env={"XDG_STATE_HOME": path.parent / "elsewhere"}, code=0).stdout == f"{KEY}\n"


def test_plain_text_is_gone_before_any_agent_starts_and_nothing_is_lost(tallygate, path):
    write_plain(path, f"\ufeff# Work\r\nA_KEY = '{KEY}'\r\n# OLD = \"{OTHER}\"\r\nPIN = 1234\r\n")
    tallygate("exec", "--", "grep", "-r", "sk-made-up", path.parent, code=1)
    assert "# Work" in path.read_text()
    path.write_text(path.read_text().replace("# OLD", "OLD"))
    assert secrets.stored(path) == {"A_KEY": KEY, "OLD": OTHER, "PIN": "1234"}


@pytest.mark.parametrize("step", [1, 2])
def test_a_crash_while_plain_text_is_taken_in_loses_nothing(path, step):
    write_plain(path)
    dying = f"""if True:
        import os, sys
        from supervisor.cli import main
        steps, replace = iter(range(1, 9)), os.replace
        os.replace = lambda *names: os._exit(77) if next(steps) == {step} else replace(*names)
        main()
    """
    assert subprocess.run([sys.executable, "-c", dying, "secret", "list"], cwd=ROOT).returncode == 77
    assert (secrets.stored(path), in_plain_text()) == ({"A_KEY": KEY}, [])
    assert secrets.stored(path) == {"A_KEY": KEY}


@pytest.mark.usefixtures("first_use")
def test_commands_at_once_lose_no_secret(tallygate, path):
    write_plain(path)
    setters = {name: tallygate.start("secret", "set", name) for name in "BCD"}
    for name, process in setters.items():
        process.stdin.write(name * 8)
        process.stdin.close()
    assert [process.wait() for process in setters.values()] == [0, 0, 0]
    assert secrets.stored(path) == {"A_KEY": KEY} | {name: name * 8 for name in setters}


def test_a_lost_key_is_named_and_can_be_restored_or_done_without(tallygate, path, tmp_path):
    tallygate("secret", "set", "A_KEY", input=KEY, code=0)
    [key] = encryption_keys.folder().iterdir()
    restored = shutil.move(key.parent, tmp_path)
    assert str(key) in tallygate(*SHOW, code=4).stderr
    assert tallygate(*SHOW, env={"XDG_STATE_HOME": Path(restored).parent}).stdout == f"{KEY}\n"
    assert tallygate("secret", "list", code=0).stdout == "A_KEY\n"
    tallygate("secret", "set", "A_KEY", input=OTHER, code=0)
    assert secrets.stored(path) == {"A_KEY": OTHER}


def test_a_damaged_value_is_never_taken_for_the_secret(tallygate, path):
    secrets.store(path, "A_KEY", KEY)
    path.write_text(path.read_text()[:-12] + '"\n')
    assert "is damaged" in tallygate(*SHOW, code=2).stderr


def test_a_file_that_cannot_be_changed_is_still_read(path, monkeypatch, caplog):
    def read_only(*_):
        raise OSError(30, "Read-only file system")

    write_plain(path)
    monkeypatch.setattr(secret_file, "write_whole", read_only)
    assert [secrets.find("A_KEY", {}, path) for _ in range(3)] == [KEY] * 3
    assert caplog.text.count("stay in plain text") == 1


def test_a_keyring_that_is_turned_off_is_not_trusted_with_the_key(tallygate, path):
    off = {"PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring"}
    tallygate("secret", "set", "A_KEY", input=KEY, env=off, code=0)
    assert "turned off" in tallygate("secret", "move-key", "keyring", env=off, code=4).stderr
    assert secrets.stored(path) == {"A_KEY": KEY}


def test_a_keyring_that_never_answers_is_given_up_on(tmp_path, path):
    write_plain(path, 'A_KEY = "encrypted:keyring/0123:abc"')
    silent = """if True:
        import keyring, threading
        from supervisor.cli import main
        from supervisor.config.state import encryption_keys
        keyring.get_password = lambda *_: threading.Event().wait()
        encryption_keys.KEYRING_WAIT_S = encryption_keys.NOTICED_S = 0.01
        main()
    """
    done = subprocess.run([sys.executable, "-c", silent, *SHOW], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "does not answer" in done.stderr) == (4, True), done.stderr


def test_a_container_that_keeps_only_the_state_folder_keeps_its_secrets(path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rnm", "true"]).returncode:
        lacking("user namespaces are missing")
    write_plain(path)
    script = f'mount -t tmpfs none "$XDG_STATE_HOME" && {COMMAND} secret list'
    done = subprocess.run(["unshare", "-rnm", "sh", "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (done.stdout, secrets.stored(path), in_plain_text()) == ("A_KEY\n", {"A_KEY": KEY}, [])


def test_a_real_keyring_holds_the_key_until_it_is_moved_for_a_service(tmp_path):
    if not all(map(shutil.which, ("dbus-run-session", "gnome-keyring-daemon"))):
        lacking("gnome-keyring is missing")
    service = f"env -u DBUS_SESSION_BUS_ADDRESS {COMMAND} {shlex.join(SHOW)}"
    script = f"""
        printf made-up | gnome-keyring-daemon --unlock --components=secrets >/dev/null
        printf {KEY} | {COMMAND} secret set A_KEY; {COMMAND} {shlex.join(SHOW)}
        {service}; echo $?
        {COMMAND} secret move-key file; {service}
        {COMMAND} secret move-key keyring; {COMMAND} {shlex.join(SHOW)}
    """
    variables = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
    command = ["dbus-run-session", "--", "sh", "-c", script]
    done = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.stdout.split() == [KEY, "4", KEY, KEY], done.stderr
    assert "with a key in the system's keyring" in done.stderr
    assert "tallygate secret move-key file" in done.stderr
    assert (in_plain_text(tmp_path), [*tmp_path.rglob("tallygate-keys/*")]) == ([], [])


def test_a_key_in_an_agents_settings_becomes_a_secret(tallygate, path, upstream):
    secrets.store(path, "CODER_PROVIDER_API_KEY", "someone else's")
    tallygate("agent", "register", "coder", code=0)
    for key in (OTHER, KEY):
        tallygate("agent", "config", "set", "coder", "provider.api_key", key, code=0)
    assert in_plain_text() == []
    with (path.parent / "agents/coder/settings.toml").open("a") as file:
        file.write(f'"agent.SEARCH_API_KEY" = "{OTHER}"\n')
    script = 'curl -s "$OPENAI_BASE_URL/models" >/dev/null; echo $SEARCH_API_KEY'
    done = tallygate("exec", "--name=coder", "--upstream", upstream.url, "--", "sh", "-c", script, code=0)
    assert (done.stdout, upstream.requests[0][1]["authorization"]) == (f"{OTHER}\n", f"Bearer {KEY}")
    assert (sorted(secrets.stored(path).values()), in_plain_text()) == ([KEY, OTHER, "someone else's"], [])
