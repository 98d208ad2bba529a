"""The tools that an agent works with need no set-up inside the fence."""

import select
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from tests.fenced_host import DNS, SSH_PORT
from tests.requirements import lacking
from tests.supervisor.conftest import PATIENCE_SECONDS, TALLYGATE
from tests.supervisor.runs.fence.conftest import blocked, both_modes, python

PIP = f"{sys.executable} -m pip install -q --no-cache-dir --disable-pip-version-check --retries=0"
PIP += " --index-url https://git.example.com/simple --target . greeter"
NPM = "npm install --silent --no-audit --no-update-notifier --fetch-retries=0"
NPM += " --prefix . --registry https://git.example.com greeter"
FETCH = """
fetch("https://git.example.com/hello").then(reply => reply.text(), () => "failed").then(console.log)
"""
OWN_SERVER = """import http.server, threading, urllib.request
server = http.server.HTTPServer(("", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
for address in ("0.0.0.0", "127.0.0.2"):
    print(urllib.request.urlopen(f"http://{address}:{server.server_port}").status)
"""


def need(*programs):
    if not all(map(shutil.which, programs)):
        lacking(f"{' or '.join(programs)} is missing")


@both_modes
def test_git_over_ssh_nodes_fetch_and_a_server_of_the_agents_own(host, mode):
    need("node")
    host.trust_ssh()
    remote = f"ssh://git.example.com:{SSH_PORT}{host.folder}/served/shop.git"
    script = f"""set -e
        git init -q one; git -C one -c user.name=A -c user.email=a@example.com commit -qm First --allow-empty
        git -C one push -q {remote} HEAD:refs/heads/work
        git clone -qb work {remote} two; git -C two log --format=%s
        node -e {shlex.quote(FETCH)}; {python(OWN_SERVER)}
        if curl -fs {host.upstream.replace("127.0.0.1", "0.0.0.0")}/models; then echo reached; fi
    """
    done = host.exec(script, host.fence, "--set=fence.allow=git.example.com", "--upstream", host.upstream)
    # An older Node has no way to obey the proxy variables.
    obeys = "--use-env-proxy" in subprocess.run(["node", "--help"], capture_output=True, text=True).stdout
    fetched = "hello" if obeys or mode == "namespace" else "failed"
    assert (done.stdout.split(), len(blocked(done))) == (["First", fetched, "200", "200"], 1), done.stderr


@both_modes
def test_pip_npm_and_git_work_though_their_own_settings_name_a_companys_proxy(host):
    need("node", "npm")
    proxy = "http://proxy.example.com:3128"
    (host.folder / ".npmrc").write_text(f"https-proxy={proxy}\n")
    (host.folder / "pip.conf").write_text(f"[global]\nproxy={proxy}\n")
    (host.folder / ".gitconfig").write_text(f"[http]\nproxy={proxy}\n")
    script = f"""set -e
        {PIP}; {python("import greeter")}; {NPM}; node -e 'require("greeter")'
        git clone -q https://git.example.com/shop.git; git config user.name
    """
    theirs = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "user.name", "GIT_CONFIG_VALUE_0": "Kept"}
    done = host.exec(script, host.fence, HTTPS_PROXY=proxy, PIP_CONFIG_FILE="pip.conf", **theirs)
    assert (done.stdout, blocked(done)) == ("from pip\nfrom npm\nKept\n", {}), done.stderr
    assert set(host.seen("proxy")) == {"git.example.com:443", "other.example.com:443"}


def test_names_work_whichever_server_is_asked(host):
    """The system may replace resolv.conf during a run, and that uncovers its own."""
    script = f"echo nameserver {DNS} > /etc/resolv.conf; curl -fsS https://git.example.com/hello"
    assert host.exec(script, host.fence).stdout == "hello\n"


def test_a_proxy_that_speaks_tls_works_and_one_that_cannot_be_used_is_noted(host):
    script = "curl -fsS https://git.example.com/hello"
    done = host.exec(script, host.fence, HTTPS_PROXY="https://proxy.example.com")
    assert (done.stdout, host.seen("proxy")) == ("hello\n", ["git.example.com:443"]), done.stderr
    done = host.exec("true", host.fence, ALL_PROXY="socks5://proxy.example.com")
    assert "The fence can use only an HTTP proxy" in done.stderr


@contextmanager
def typing(host, *program):
    """Gives the engine's pid, and a function that waits for text, types keys, and gives the screen."""
    process, terminal = host.on_terminal(*TALLYGATE, "exec", host.fence, "--", *program)
    shown = bytearray()

    def answer(wanted, keys):
        while wanted.encode() not in shown:
            assert select.select([terminal], [], [], PATIENCE_SECONDS)[0], shown
            shown.extend(terminal.read(2**16))
        terminal.write(keys.encode())
        return shown.decode()

    with process, terminal:
        yield process.pid, answer
        # A terminal whose programs have all gone ends with an error.
        with suppress(OSError):
            while select.select([terminal], [], [], PATIENCE_SECONDS)[0] and terminal.read(2**16):
                pass
    assert process.returncode == 0, shown


@both_modes
def test_a_full_screen_program_gets_its_keys(host):
    code = (
        "import curses; curses.wrapper(lambda s: [s.addstr('Ready.'), s.addstr(s.getkey() * 2), s.getkey()])"
    )
    with typing(host, sys.executable, "-c", code) as (_, answer):
        answer("Ready.", "z")
        answer("zz", "q")


@pytest.mark.parametrize("options", ["--norc", "--rcfile own.rc", "--norc -o noclobber"])
def test_an_interactive_shell_works_and_the_fence_stands(host, options):
    (host.folder / "own.rc").write_text("PS1='inside>'")
    (host.folder / "state/secrets.toml").write_text("KEY = 'made-up'")
    host.environment["OPENAI_API_KEY"] = "made-up"
    with typing(host, "env", "PS1=inside>", "bash", *options.split()) as (engine, answer):
        files = f"state/secrets.toml /proc/{engine}/cwd/state/secrets.toml /proc/{engine}/environ"
        count = f"cat {files} 2>/dev/null | grep -ac made-up"
        answer("inside>", f"curl -s https://api.openai.com; echo found $({count}) =$((6 * 7))\n")
        shown = answer("=42", "exit\n")
        assert ("found 0 =42" in shown, "An interactive shell needs" in shown) == (True, True)
    assert host.seen("decoy") == []


@pytest.mark.parametrize("words", ["work.sh", "-- work.sh", "-c -- ./work.sh"])
def test_a_script_on_a_terminal_sees_no_process_outside_the_fence(host, words):
    (host.folder / "work.sh").write_text('read pid; [ -e "/proc/$pid" ]; echo "hidden: $?."')
    (host.folder / "work.sh").chmod(0o700)
    with typing(host, "sh", *words.split()) as (engine, answer):
        answer("", f"{engine}\n")
        assert "hidden: 1." in answer("hidden: ", "")


@both_modes
def test_anthropic_can_be_asked_whether_a_domain_is_safe_and_nothing_else(host):
    ask = "curl -fsS --cacert $NODE_EXTRA_CA_CERTS -H 'x-api-key: own-login' https://api.anthropic.com"
    script = "; ".join(f"{ask}/api/web/domain_info?domain={name}.example.com" for name in ("git", "other"))
    done = host.exec(script, host.fence)
    assert (done.stdout, blocked(done)) == ('{"can_fetch": true}{"can_fetch": false}', {}), done.stderr
    others = (
        "/v1/messages -d {}",
        "/api/web/domain_info?domain=a -d {}",
        "/api/web/domain_info?domain=a/../b",
    )
    done = host.exec("; ".join(ask + each for each in others), host.fence)
    assert (done.stdout, blocked(done), host.seen("decoy")) == ("", {("api.anthropic.com", 443): 3}, [])
    assert ["own-login" in each for each in host.seen("checks")] == [False, False]


LANDLOCKED = """import ctypes, os, struct
libc, everything = ctypes.CDLL(None), 2**14 - 1
rules = libc.syscall(444, struct.pack("Q", everything), 8, 0)
assert libc.syscall(445, rules, 1, struct.pack("=Qi", everything, os.open(".", os.O_PATH)), 0) == 0
assert libc.prctl(38, 1, 0, 0, 0) == libc.syscall(446, rules, 0) == 0
os.rename("served/hello", "moved")
"""


@both_modes
def test_an_agents_own_landlock_sandbox_can_move_a_file(host):
    done = host.exec(f"{python(LANDLOCKED)} && cat moved", host.fence)
    assert done.stdout == "hello\n", done.stderr


def test_the_weaker_fence_leaves_an_agent_its_mounts_where_it_could_have_them(host):
    done = host.exec("unshare -rnm mount -t tmpfs none served && echo mounted", "--set=fence=ports")
    assert (done.stdout, done.result["fence"]["mode"]) == ("mounted\n", "ports"), done.stderr


@both_modes
def test_status_answers_inside_the_fence(host):
    script = shlex.join([*TALLYGATE, "status"])
    done = host.exec(script, host.fence, "--budget=$2", "--upstream", host.upstream)
    assert done.stdout == "$0.00 of $2.00 · $2.00 usable\n", done.stderr
