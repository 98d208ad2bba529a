"""The files in grafana/, and the monitoring page, against Prometheus itself."""

import asyncio
import json
import math
import os
import re
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from subprocess import PIPE

import aiohttp

from meter.metrics.families import FAMILIES, PREFIX, Timings
from meter.proxy.instruments import Instruments
from supervisor.cli.try_out.stand_in.model import StandInModel
from tests import fork_server
from tests.prometheus import program, promtool
from tests.supervisor.viewing import TALLYGATE, ledger_path

ROOT = Path(__file__).parents[2]
GRAFANA = ROOT / "grafana"
RULES = (GRAFANA / "alerts.yml").read_text()
ALERTS = set(re.findall(r"alert: (\w+)", RULES))
DASHBOARD = json.loads((GRAFANA / "dashboards" / "tallygate.json").read_text())
VARIABLES = {"$job": ".*", "$agent": ".*", "$label": "team", "$__rate_interval": "5m"}
CHAT = {"model": "gpt-5", "messages": [{"role": "user", "content": "Hello " * 500}]}
WAIT_S = 120
POLL_S = 0.1


def test_promtool_accepts_the_example_and_passes_the_rules():
    for arguments in (
        ("check", "config", GRAFANA / "prometheus.yml"),
        ("test", "rules", GRAFANA / "alerts_test.yml"),
    ):
        code, said = promtool(*arguments)
        assert code == 0, said


def test_every_alert_is_tested_for_firing_and_for_silence():
    cases = re.findall(r"alertname: (\w+)\s+exp_alerts:( \[\])?", (GRAFANA / "alerts_test.yml").read_text())
    assert set(cases) == {(alert, silence) for alert in ALERTS for silence in ("", " []")}


def test_the_manual_the_rules_and_the_dashboard_name_real_metrics():
    names = {PREFIX + name for name in FAMILIES} | {
        family.name for family in Timings(Instruments()).collect()
    }
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    assert set(re.findall(r"(?m)^\| `(\w+)`", manual)) == names | ALERTS
    assert set(re.findall(rf"({PREFIX}\w+?)(?:_bucket)?\b", RULES + json.dumps(DASHBOARD))) <= names


async def tallygate(*arguments, code=0):
    done = await asyncio.to_thread(fork_server.run, [*TALLYGATE, *map(str, arguments)], os.environ)
    assert done.returncode == code, done.stderr
    return done.stdout


@asynccontextmanager
async def server(announcement, *command, **variables):
    """Gives the address that it announces on stderr."""
    process = await asyncio.create_subprocess_exec(*command, stderr=PIPE, env=os.environ | variables)
    try:
        said = ""
        while not (found := re.search(rf"{announcement}(127\.0\.0\.1:[1-9]\d*)", said)):
            line = await process.stderr.readline()
            assert line, said
            said += line.decode()
        yield found[1]
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()


async def test_every_panel_has_data_and_spend_agrees_with_the_report(tmp_path):
    """Two hosts export one ledger. One takes a key's calls, and a short run by another process joins them."""
    prometheus = program("prometheus")
    async with AsyncExitStack() as stack:
        model = await stack.enter_async_context(StandInModel(output_tokens=500))
        client = await stack.enter_async_context(aiohttp.ClientSession(raise_for_status=True))
        serve = (
            "/healthz at http://",
            *TALLYGATE,
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--metrics-label=team",
        )
        elsewhere = {"TALLYGATE_HOME": str(tmp_path), "TALLYGATE_DATABASE_URL": f"sqlite:///{ledger_path()}"}
        hosts = [await stack.enter_async_context(server(*serve, **where)) for where in ({}, elsewhere)]
        example = (GRAFANA / "prometheus.yml").read_text().replace("alerts.yml", str(GRAFANA / "alerts.yml"))
        (tmp_path / "prometheus.yml").write_text(
            example.replace('["127.0.0.1:8790"]', json.dumps(hosts)).replace("15s", "1s")
        )
        options = (f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data")
        address = await stack.enter_async_context(
            server('"Listening on" address=', prometheus, *options, "--web.listen-address=127.0.0.1:0")
        )

        async def values(expression):
            for name, value in VARIABLES.items():
                expression = expression.replace(name, value)
            url = f"http://{address}/api/v1/query"
            async with client.get(url, params={"query": expression}, raise_for_status=False) as reply:
                if reply.status == 503:
                    return []
                assert reply.status == 200, await reply.text()
                found = [float(each["value"][1]) for each in (await reply.json())["data"]["result"]]
            return [value for value in found if not math.isnan(value)]

        await tallygate("agent", "register", "service")
        await tallygate("agent", "config", "set", "service", "metering.upstream_base_url", model.url)
        await tallygate("budget", "set", "$50", "--window", "monthly", "--all")
        key = json.loads(await tallygate("key", "create", "service", "--json"))
        task = ("--upstream", model.url, "--budget", "$0.05", "-p", "Go")
        await tallygate(
            "run", *task, "--", sys.executable, "-m", "supervisor.cli.try_out.stand_in.agent", code=7
        )

        panels = {
            panel["title"]: [each["expr"] for each in panel["targets"]] for panel in DASHBOARD["panels"]
        }
        empty = [expression for expressions in panels.values() for expression in expressions]
        for _ in range(int(WAIT_S / POLL_S) // 2):
            headers = {"Authorization": f"Bearer {key['key']}"}
            async with client.post(
                f"{key['base_url']}/chat/completions", json=CHAT, headers=headers
            ) as reply:
                await reply.read()
            if not (empty := [expression for expression in empty if not await values(expression)]):
                break
            await asyncio.sleep(POLL_S)
        assert empty == []

        # Once both hosts have been scraped since the last call, nothing can change.
        async with asyncio.timeout(WAIT_S):
            while await values("sum by (instance) (tallygate_billed_calls)") != [len(model.calls)] * 2:
                await asyncio.sleep(POLL_S)
        total = json.loads(await tallygate("report", "--json"))["total"]
        assert total["input_tokens"] == model.total.input_tokens
        assert await values("sum by (instance) (tallygate_billed_tokens)") == [model.total.tokens] * 2
        for title in (
            "Billed, all time",
            "Billed by agent",
            "Billed by model",
            "Billed this month, by $label",
        ):
            assert round(sum(await values(*panels[title])), 9) == float(total["cost_usd"]) > 0
