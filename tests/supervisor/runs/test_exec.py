"""`tallygate exec`: the program runs as if nothing stood around it, and is metered."""

import json
import os
import re
import resource
import shlex
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.supervisor.conftest import TALLYGATE, alive
from tests.supervisor.scripted_agent import command
from tests.supervisor.terminal import Terminal

LINE = 'KTESIO_USAGE {"sequence": 0, "input_tokens": 1200, "output_tokens": 300}'
ON_A_TERMINAL = """
import os, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print(*map(os.isatty, (0, 1, 2)), os.get_terminal_size(2).columns, flush=True)
print("You typed", input(), file=sys.stderr)
while os.get_terminal_size(2).columns != 70:
    time.sleep(0.01)
print("Resized", flush=True)
signal.sigwait([signal.SIGINT])
sys.exit(5)
"""
COUNTS_INTERRUPTS = """
import signal, sys
numbers, count = [signal.SIGINT, signal.SIGTERM], 0
assert not signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("Ready", flush=True)
while signal.sigwait(numbers) == signal.SIGINT:
    count += 1
    print("Interrupt", count, flush=True)
sys.exit(count)
"""


def test_streams_and_the_exit_code_pass_through_and_a_summary_follows(tallygate):
    program = f"cat; printf '\\377\\n%s' '{LINE}' > /dev/stderr; exit 42"
    done = tallygate("exec", "--", "sh", "-c", program, input=b"\x00\xffin", text=False, code=42)
    assert done.stdout == b"\x00\xffin"
    *theirs, summary = done.stderr.splitlines()
    assert theirs == [b"\xff", LINE.encode()]
    assert summary.startswith(b"tallygate: Run ")
    assert b"1 call, 1,200 tokens in, 300 out" in summary


def test_open_files_and_their_limit_are_the_callers(tallygate):
    reader, writer = os.pipe()
    program = f"import os, resource as r; os.write({writer}, b'%d' % r.getrlimit(r.RLIMIT_NOFILE)[0])"
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (250, before[1]))
    try:
        tallygate("exec", sys.executable, "-c", program, pass_fds=[writer], code=0)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
        os.close(writer)
    with open(reader, "rb") as pipe:
        assert pipe.read() == b"250"


@pytest.mark.parametrize(
    ("number", "trap", "code"),
    [(signal.SIGTERM, "TERM", 9), (signal.SIGINT, "INT", 9), (signal.SIGUSR1, "TERM", 128 + signal.SIGUSR1)],
)
def test_signals_pass_through(tallygate, number, trap, code):
    # A shell's background job inherits an ignored SIGINT, which would pass through too.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = tallygate.start("exec", "sh", "-c", f"trap 'exit 9' {trap}; echo; while :; do sleep 0.05; done")
    signal.signal(signal.SIGINT, before)
    process.stdout.readline()
    process.send_signal(number)
    assert "tallygate: Run " in process.communicate()[1]
    assert process.returncode == code


def test_the_terminal_passes_through():
    with Terminal("exec", "--", sys.executable, "-c", ON_A_TERMINAL) as terminal:
        terminal.expect("True True True 100")
        terminal.type("hello\n")
        terminal.expect("You typed hello\r\n")
        terminal.resize(30, 70)
        terminal.expect("Resized")
        terminal.type("\x03")
        terminal.expect("tallygate: Run ")
        assert terminal.wait() == 5


def test_a_pager_gets_its_keys_and_its_size_and_leaves_the_terminal_as_it_was(tmp_path, until):
    (tmp_path / "long").write_text("".join(f"line {number}\n" for number in range(1, 501)))
    with Terminal("exec", "--", "sh", "-c", f"LESS= less {tmp_path / 'long'}; echo left; read x") as terminal:
        terminal.expect_on_screen("line 29\n")
        terminal.type("G")
        terminal.expect_on_screen(r"^line 472\n(?s:.*)\(END\)")
        terminal.resize(10, 100)
        terminal.type_until_on_screen("g", r"^line 1\n(?s:.*)line 9\n")
        terminal.type("q")
        terminal.expect("left")
        until(lambda: terminal.reads_lines)
        terminal.type("\n")
        assert terminal.wait() == 0


def test_notes_wait_for_a_full_screen_program(upstream):
    caller = shlex.join(command(start=[["call"], ["exit"]]))
    program = f"stty raw; {caller} 2> /dev/null; echo refused; head -c 1 > /dev/null; echo leaving; stty -raw"
    with Terminal("exec", "--upstream", upstream.url, "--budget", "1 token", "sh", "-c", program) as terminal:
        terminal.expect("refused")
        terminal.type("q")
        terminal.expect("(?s)leaving.*Budget exhausted.*tallygate: Run ")
        assert (terminal.shown.count("Budget exhausted"), terminal.wait()) == (1, 7)
        assert "still open" not in terminal.shown


def test_a_refusal_that_a_top_up_has_ended_is_not_told_afterwards(tallygate, upstream):
    caller = shlex.join(command(start=[["call"], ["exit"]]))
    program = f"stty raw; {caller} 2> /dev/null; echo refused; head -c 1 > /dev/null; {caller}; stty -raw"
    with Terminal("exec", "--upstream", upstream.url, "--budget", "1 token", "sh", "-c", program) as terminal:
        terminal.expect("refused")
        tallygate("budget", "add", "1M tokens", code=0)
        terminal.type("q")
        terminal.expect("(?s)the run went on.*tallygate: Run ")
        assert (terminal.shown.count("Budget exhausted"), terminal.wait()) == (0, 0)


def has_signal_pending(pid):
    return not re.search(r"ShdPnd:\s+0+\n", Path(f"/proc/{pid}/status").read_text())


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells who sent a signal.")
def test_an_interrupt_reaches_the_program_once_whether_it_is_typed_or_sent(until):
    with Terminal("exec", "--", sys.executable, "-c", COUNTS_INTERRUPTS) as terminal:
        terminal.expect("Ready")
        terminal.type("\x03")
        terminal.expect("Interrupt 1")
        # The engine got that Ctrl-C too. Until it has taken it, the kernel merges another interrupt with it.
        until(lambda: not has_signal_pending(terminal.pid))
        os.kill(terminal.pid, signal.SIGINT)
        terminal.expect("Interrupt 2")
        os.kill(terminal.pid, signal.SIGTERM)
        assert terminal.wait() == 2


def test_a_program_that_suspends_itself_gives_the_shell_back_and_can_go_on():
    typed = shlex.join([*TALLYGATE, "exec", "sh", "-c", "kill -STOP $$; echo went $((1+1)); exit 3"])
    with Terminal("--norc", "-i", command=["/bin/bash"]) as terminal:
        terminal.type(f"{typed}\n")
        terminal.expect("Stopped")
        terminal.type("fg; exit $?\n")
        terminal.expect("went 2")
        assert terminal.wait() == 3


@contextmanager
def typed_in_a_shell(*arguments):
    with Terminal("--norc", "-i", command=["/bin/bash"], env={**os.environ, "PS1": "outer> "}) as terminal:
        terminal.type(f"{shlex.join([*TALLYGATE, 'exec', *arguments])}\n")
        yield terminal


def test_an_interactive_shell_has_job_control_and_can_be_suspended():
    with typed_in_a_shell("--set", "agent.PS1=inner-$((1+1))> ", "bash", "--norc") as terminal:
        terminal.expect("inner-2> ")
        terminal.type("sh -c 'echo up-$((1+1)); exec sleep 300'\n")
        terminal.expect("up-2")
        terminal.type("\x1a")
        terminal.expect(r"Stopped +sh -c(?s:.*)inner-2> ")
        terminal.type("kill -9 %1; suspend\n")
        terminal.expect(r"Stopped .* exec (?s:.*)outer> ")
        terminal.type("fg; exit $?\n")
        terminal.expect(r"fg; exit(?s:.*)inner-2> ")
        terminal.type("wait; exit 4\n")
        assert (terminal.wait(), "no job control" in terminal.shown) == (4, False)


def test_a_program_that_takes_a_group_of_its_own_gets_the_terminal():
    program = "import os; os.setpgid(0, 0); print('up', 1 + 1); print(input().upper())"
    with typed_in_a_shell(sys.executable, "-c", program) as terminal:
        terminal.expect("up 2")
        terminal.type("hello\n")
        terminal.expect("(?s)HELLO.*tallygate: Run .*outer> ")
        assert "Stopped" not in terminal.shown


def test_a_program_that_is_killed_leaves_the_terminal_as_it_was():
    program = "import os, signal as s, tty; s.signal(s.SIGTTOU, s.SIG_IGN); os.setpgid(0, 0); "
    program += "os.tcsetpgrp(0, os.getpid()); tty.setraw(0); os.kill(0, 9)"
    script = f"{shlex.join([*TALLYGATE, 'exec', sys.executable, '-c', program])}; echo left; read x && exit 5"
    with Terminal("-c", script, command=["/bin/sh"]) as terminal:
        terminal.expect("left")
        assert terminal.reads_lines
        terminal.type("\n")
        assert terminal.wait() == 5


def test_stderr_can_be_left_alone(tallygate):
    done = tallygate("exec", "--set", "metering.read_stderr=off", "sh", "-c", f"echo '{LINE}' >&2", code=0)
    assert (done.stderr.startswith(LINE), "0 calls" in done.stderr) == (True, True)


def test_a_timeout_ends_the_program_and_its_children(tallygate, tmp_path):
    program = f"sleep 300 & echo $! > {tmp_path / 'pid'}; wait"
    result = tmp_path / "result.json"
    done = tallygate("exec", "--timeout", "2s", "--result", result, "sh", "-c", program, code=6)
    assert "The time limit was reached." in done.stderr
    assert json.loads(result.read_text())["stop_reason"] == "aborted"
    assert not alive((tmp_path / "pid").read_text())


def test_the_result_has_the_form_of_a_runs_and_summaries_add_up(tallygate, upstream, tmp_path):
    result, summary = tmp_path / "result.json", tmp_path / "summary.md"
    summary.write_text("Earlier steps")
    options = ("--upstream", upstream.url, "--budget", "$1", "--summary", summary)
    of_run = tallygate.json(
        "run", *options, "--json", "-p", '[["call"], ["say", "private"]]', "--", *command()
    )
    program = command(start=[["call", 2, {"model": "gpt-5 <b>|[x](y)"}], ["exit", 8]])
    rates = ("--set", "cost.rate.input=1", "--set", "cost.rate.output=1")
    tallygate("exec", *options, *rates, "--name", "a_b", "--result", result, "--", *program, code=8)
    of_exec = json.loads(result.read_text())
    assert of_exec.keys() == of_run.keys()
    assert (of_exec["exit_code"], of_exec["stop_reason"], of_exec["usage"]["calls"]) == (8, "error", 2)
    assert tallygate.json("report", "--run", "last", "--json")["total"]["calls"] == 2
    earlier, first, second = summary.read_text().split("\n### Tallygate: ")
    assert (earlier, " completed\n" in first, "private" in first) == ("Earlier steps", True, False)
    assert second.startswith("a\\_b failed with exit code 8")
    assert "| gpt-5 \\<b\\>\\|\\[x\\](y) | 2 |" in second
    assert "per-run budget of \\$1.00" in second


@pytest.mark.parametrize("file", ["", "/no/such/folder/result.json"])
def test_a_file_that_cannot_be_written_is_refused_before_anything_runs(tallygate, file):
    done = tallygate("exec", "--summary", file, "echo", "ran", code=2)
    assert (done.stdout, "--summary" in done.stderr) == ("", True)


def test_background_children_are_left_alone_and_named(tallygate, upstream, tmp_path):
    program = command(start=[["spawn", tmp_path / "pid"]])
    done = tallygate("exec", "--upstream", upstream.url, "--", *program, code=0)
    pid = int((tmp_path / "pid").read_text())
    assert alive(pid)
    os.kill(pid, signal.SIGKILL)
    assert f"left processes running ({pid})" in done.stderr


@pytest.mark.parametrize(("text", "cause"), [("true", "not begin with a #!"), ("#!/no/such", "interpreter")])
def test_a_script_that_cannot_be_started_is_explained(tallygate, tmp_path, text, cause):
    (tmp_path / "script").write_text(f"{text}\n")
    (tmp_path / "script").chmod(0o700)
    assert cause in tallygate("exec", tmp_path / "script", code=1).stderr


def test_a_budget_after_the_command_is_refused_though_the_command_has_a_double_dash(tallygate):
    assert "after the command" in tallygate("exec", "echo", "--budget", "$1", "--", "task", code=2).stderr


def test_a_blocked_program_goes_on_and_the_exit_code_is_seven(tallygate, upstream, tmp_path):
    upstream.output_tokens = 1000
    program = command(start=[["call", 100], ["stdout", "Went on."]])
    options = ("--upstream", upstream.url, "--budget", "6k", "--summary", tmp_path / "summary.md")
    done = tallygate("exec", *options, "--", *program, code=7)
    assert "still open" not in (tmp_path / "summary.md").read_text()
    assert done.stdout == "Went on."
    assert "tallygate: Budget exhausted" in done.stderr
    assert f"{len(upstream.calls)} calls, {upstream.total.input_tokens} tokens in" in done.stderr
    assert 0 < upstream.total.tokens <= 6000


@pytest.mark.parametrize(("step", "action"), [(["usage", 9, 9], "block"), (["call"], "stop")])
def test_a_budget_that_ends_a_program_ends_its_children(tallygate, upstream, tmp_path, step, action):
    program = command(start=[["spawn", tmp_path / "pid", "orphan"], step, ["hang"]])
    options = ["--upstream", upstream.url, "--budget", "10 tokens", "--set", f"budget.breach_action={action}"]
    tallygate("exec", *options, "--", *program, code=7)
    assert not alive((tmp_path / "pid").read_text())
