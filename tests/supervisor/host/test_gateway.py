"""Issued keys, and where a host may listen."""

import socket
import sqlite3
import ssl
from contextlib import closing
from urllib.parse import urlsplit

import openai
import pytest
import trustme

from supervisor.host.listeners import listen_on
from tests.supervisor.conftest import PATIENCE_SECONDS
from tests.supervisor.operating import CHAT, calls, cli, cli_json, fetch, register, serve, state_folder


@pytest.fixture
def key(upstream):
    settings = {"provider.api_key": "sk-made-up", "labels.team": "core"}
    register("coder", {"metering.upstream_base_url": upstream.url, **settings})
    return cli_json("key", "create", "coder")["key"]


def test_a_key_uses_its_agents_upstream_budgets_and_labels(tallygate, upstream, key, until):
    host = serve(tallygate)
    printed = dict(line.split("=") for line in cli("key", "create", "coder").stdout.splitlines())
    assert printed["OPENAI_BASE_URL"] == host.url
    with openai.OpenAI(base_url=host.url, api_key=printed["OPENAI_API_KEY"]) as client:
        assert client.chat.completions.create(**CHAT).usage.completion_tokens == 12
    assert upstream.calls[0].key == "sk-made-up"
    until(lambda: "core" in cli("report", "--by", "label:team").stdout)

    cli("budget", "set", "0 tokens", "--label", "team=core")
    assert fetch(host.url, key=key)[0] == 402
    assert "To raise it" in host.log.read_text()
    cli("agent", "config", "set", "coder", "labels.team", "other")
    assert fetch(host.url, key=key)[0] == 200

    stored = b"".join(path.read_bytes() for path in state_folder().rglob("*") if path.is_file())
    assert key[4:-4] not in stored.decode("latin-1") + cli("key", "list").stdout
    listed = cli_json("key", "list")["keys"]
    assert listed[0]["hint"].endswith(key[-4:])
    assert {call["run"] for call in calls()} == {each["id"] for each in listed}


@pytest.mark.parametrize(
    ("upstream_url", "variable", "path"),
    [
        ("https://api.anthropic.com", "ANTHROPIC_BASE_URL", ""),
        ("https://api.openai.com/", "OPENAI_BASE_URL", "/v1"),
    ],
)
def test_the_printed_variables_fit_the_upstream(upstream_url, variable, path):
    register("coder", {"metering.upstream_base_url": upstream_url})
    done = cli("key", "create", "coder")
    assert f"{variable}=http://127.0.0.1:8790{path}\n" in done.stdout
    assert "Run: tallygate serve" in done.stderr


def test_wrong_key_commands(key):
    cli("key", "create", "nobody", code=3)
    register("bare")
    assert "metering.upstream_base_url" in cli("key", "create", "bare", code=2).stderr
    other = cli_json("key", "create", "coder")["id"]
    assert other in cli("key", "revoke", "coder", code=2).stderr
    assert "tgk-made-up" not in cli("key", "revoke", "tgk-made-up", code=3).stderr
    cli("key", "revoke", key)
    cli("key", "revoke", key, code=4)
    assert other in cli("key", "revoke", "coder").stderr


def test_an_unknown_key_gets_401_before_its_body_is_sent(tallygate, upstream, key):
    place = urlsplit(serve(tallygate).url)
    for header in ("", f"Authorization: Bearer {key}0\r\n", "x-api-key: sk-made-up\r\n"):
        with socket.create_connection((place.hostname, place.port), PATIENCE_SECONDS) as client:
            head = f"POST /chat/completions HTTP/1.1\r\nHost: localhost\r\n{header}"
            head += "Content-Length: 999999\r\n\r\n"
            client.sendall(head.encode())
            assert client.recv(12) == b"HTTP/1.1 401"
    assert (upstream.requests, calls()) == ([], [])


@pytest.fixture
def shared_ledger(postgres_url, monkeypatch):
    monkeypatch.setenv("TALLYGATE_DATABASE_URL", postgres_url)


def test_revoking_binds_every_host_from_the_next_call(shared_ledger, tallygate, upstream, key, tmp_path):
    elsewhere = {"TALLYGATE_HOME": str(tmp_path), "CODER_PROVIDER_API_KEY": "sk-made-up"}
    hosts = [serve(tallygate), serve(tallygate, env=elsewhere)]

    def statuses():
        requests = [("/chat/completions", CHAT), ("/models", None), ("/images/generations", CHAT)]
        return [fetch(host.url, path, key, body)[0] for host in hosts for path, body in requests]

    assert statuses() == [200, 200, 404] * 2
    cli("key", "revoke", "coder")
    assert statuses() == [401] * 6
    assert len(upstream.requests) == 6
    assert "pg_dump" in cli("backup", tmp_path / "copy.db", code=2).stderr
    cli("verify")


def test_tls(tallygate, key, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    assert "not a PEM" in cli("serve", "--listen", "0", "--tls-cert", tmp_path / "cert.pem", code=2).stderr
    host = serve(tallygate, "--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem")
    assert cli_json("key", "create", "coder")["base_url"] == host.url
    assert host.url.startswith("https://")
    assert fetch(host.url, key=key, headers={"Host": "gate.example"}, tls=context)[0] == 200
    assert not listen_on("0.0.0.0:443", tmp_path / "cert.pem", tmp_path / "key.pem", ()).in_the_clear


def test_only_allowed_hosts_are_served(tallygate, key):
    host = serve(tallygate, "--allow-host", "https://Gate.example:8443/")
    for name, status in (("gate.example", 200), ("localhost", 200), ("other.example", 403)):
        assert fetch(host.url, key=key, headers={"Host": name})[0] == status
        assert fetch(host.url, "/healthz", body=None, headers={"Host": name})[0] == 200


def test_a_host_that_others_can_reach_serves_no_metrics_without_a_token(tallygate):
    host = serve(tallygate, "--allow-host", "gate.example")
    assert fetch(host.url, "/metrics", body=None)[0] == 401


@pytest.mark.parametrize(
    ("options", "said"),
    [
        *((["--listen", f"{host}:0"], "beyond loopback") for host in ("0.0.0.0", "[::]", "192.0.2.1")),
        *((["--listen", "0", "--allow-host", name], "not one host's name") for name in ("", "a,b")),
        *((["--listen", text], "not HOST:PORT") for text in ("localhost", "127.0.0.1:65536", "é:0")),
        (["--listen", "0", "--tls-key", "key.pem"], "needs --tls-cert"),
        (["--listen", "0", "--tls-cert", "missing.pem"], "No such file"),
    ],
)
@pytest.mark.usefixtures("first_use")
def test_a_listener_is_refused_before_anything_opens(options, said):
    assert said in cli("serve", *options, code=2).stderr
    assert list(state_folder().iterdir()) == []


@pytest.mark.parametrize(
    ("address", "allowed", "url"),
    [
        ("8790", [], "http://127.0.0.1:8790"),
        (" http://localhost:8790/ ", ["gate.example"], "http://localhost:8790"),
        ("[::1]:8790", [], "http://[::1]:8790"),
        ("0.0.0.0:8790", ["gate.example:443"], "http://gate.example:8790"),
        ("192.0.2.1:8790", ["gate.example"], "http://gate.example:8790"),
        ("[::]:8790", ["2001:db8::1"], "http://[2001:db8::1]:8790"),
    ],
)
def test_the_url_for_clients_names_a_host_that_is_accepted(address, allowed, url):
    assert listen_on(address, None, None, allowed).url(8790) == url


def test_a_port_in_use(tallygate):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = tallygate("serve", "--listen", f"127.0.0.1:{taken.getsockname()[1]}", code=4)
    assert "Choose another with --listen" in done.stderr


def test_a_locked_ledger_turns_calls_away_and_service_resumes(tallygate, upstream, key, until):
    host = serve(tallygate)
    assert fetch(host.url, key=key)[0] == 200
    with closing(sqlite3.connect(state_folder() / "ledger.db", timeout=PATIENCE_SECONDS)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        assert fetch(host.url, key=key)[0] == 503
        assert fetch(host.url, "/readyz", body=None)[0] == 503
        assert fetch(host.url, "/healthz", body=None)[0] == 200
        assert len(upstream.requests) == 1
    until(lambda: fetch(host.url, "/readyz", body=None)[0] == 200)
    assert fetch(host.url, key=key)[0] == 200
    until(lambda: cli_json("report")["total"]["input_tokens"] == upstream.total.input_tokens)
    cli("verify")
