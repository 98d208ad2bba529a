"""The command `tallygate ui`, with real runs, in real Chromium."""

import sys
import time
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.sample_ledger import SampleLedger
from tests.supervisor.operating import fetch, state_folder
from tests.supervisor.scripted_agent import command, script


def test_the_demo_by_keyboard_in_dark_mode_on_a_narrow_window(tallygate, page, tmp_path):
    page.set_viewport_size({"width": 380, "height": 800})
    page.emulate_media(color_scheme="dark")
    demo = tallygate.start("demo", "--ui", env={"DISPLAY": None, "BROWSER": "true", "TMPDIR": tmp_path})
    page.goto(demo.stdout.readline())
    expect(page.get_by_text("is in a loop")).to_be_visible()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 28)"
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    for key in (*["Tab"] * 6, *"claude", "Enter"):
        page.keyboard.press(key)
    page.wait_for_url("**agent=claude**")
    expect(page.get_by_text("claude-haiku")).to_have_count(0)
    page.get_by_role("link", name="Runs", exact=True).press("Enter")
    page.wait_for_url("**/runs?**")
    page.locator("tbody a").first.press("Enter")
    expect(page.get_by_text("would have saved about").first).to_be_visible()
    expect(page.get_by_role("group", name="Context, call by call")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert "agent=claude" in page.get_by_role("link", name="Overview").get_attribute("href")
    assert any(tmp_path.glob("tallygate-demo-*"))
    demo.terminate()
    demo.wait()
    assert not any(tmp_path.glob("tallygate-demo-*"))


@pytest.mark.usefixtures("first_use")
def test_an_empty_ledger_fills_as_it_is_watched_and_names_stay_text(tallygate, upstream, page):
    page.goto(tallygate.start("ui", "--no-browser").stdout.readline())
    expect(page.get_by_text("Nothing has been metered here yet")).to_be_visible()
    hostile = "<img src=x onerror=alert(1)>"
    tallygate(
        "run",
        "--upstream",
        upstream.url,
        "-p",
        script(["call", 1, {"model": hostile}]),
        "--",
        *command(),
        code=0,
    )
    expect(page.get_by_role("cell", name=hostile)).to_be_visible()


def test_a_page_stays_live_under_the_focus_and_says_what_it_leaves_out(tallygate, page):
    tallygate("apply", "-", input='[agents.dev]\n"metering.upstream_base_url" = "http://127.0.0.1:1/v1"')
    with SampleLedger(state_folder() / "ledger.db", time.time_ns() // 10**6) as sample:
        sample.end(sample.start("blind", proxied=False))
    tallygate("key", "create", "dev", "--name", "<b>Ana")
    page.goto(tallygate.start("ui", "--no-browser").stdout.readline())
    expect(page.get_by_text("leave out 1 run with no known usage")).to_be_visible()
    expect(page.get_by_role("cell", name="blind").first).to_be_visible()
    page.get_by_role("link", name="<b>Ana").focus()
    tallygate("key", "create", "dev", "--name", "newcomer")
    expect(page.get_by_role("link", name="newcomer")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Key <b>Ana", exact=True)).to_be_visible()


def test_only_the_token_opens_a_page_and_only_by_a_loopback_name(tallygate):
    url = tallygate.start("ui", "--no-browser").stdout.readline().strip()
    path = "/?" + urlsplit(url).query
    asked = [
        (path, {}),
        ("/", {}),
        (path + "x", {}),
        (path, {"Host": "evil.example"}),
        (f"/run{path[1:]}&id=none", {}),
        (f"{path}&period=x", {}),
    ]
    assert [fetch(url, each, None, None, headers)[0] for each, headers in asked] == [
        200,
        403,
        403,
        403,
        404,
        400,
    ]
    assert fetch(url, path)[0] == 405


def test_a_run_whose_engine_was_killed_has_ended(tallygate, upstream, page):
    page.goto(tallygate.start("ui", "--no-browser").stdout.readline())
    waits = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    engine = tallygate.start("exec", "--upstream", upstream.url, "--budget", "$2", "--", *waits)
    expect(page.get_by_role("cell", name="live", exact=True)).to_be_visible()
    expect(page.get_by_text("$2.00 per run")).to_be_visible()
    assert tallygate.json("runs", "--json")["ending"] == "running"
    engine.kill()
    engine.wait()
    expect(page.get_by_role("cell", name="ended Tallygate's process died")).to_be_visible()
    expect(page.get_by_text("$2.00 per run")).to_have_count(0)
    assert tallygate.json("runs", "--json")["ending"] == "lost"
