"""Fuzz our own parsers, one at a time: `python -m tests.fuzz [TARGET...] [--seconds N]`."""

import argparse
import multiprocessing
import os
import random
import re
import sys
import tempfile
from pathlib import Path

from tests.fuzz.harness import attempt, with_odd_value

NAMES = (
    *("frames", "fence", "team", "conversations", "replies", "dialects", "usage_lines", "acp", "values"),
    *("transcripts", "project", "bills", "price_list"),
    *("tokens", "rules", "admin", "pages"),
    *("nested", "hooks", "plans", "requests"),
)
FOLDER = Path(__file__).resolve().parents[2] / ".cache" / "fuzz"


def fuzz(name, target, seconds, scratch):
    """libFuzzer takes over the process, and ends it."""
    import atheris

    def mutate(data, max_size, seed):
        dice = random.Random(seed)
        changed = with_odd_value(data, dice) if dice.random() < 0.6 else data
        return atheris.Mutate(data, max_size) if changed == data else changed[:max_size]

    def check(data):
        try:
            attempt(target, data)
        except Exception:
            # libFuzzer saves it only as a process exits in the usual way, which a fork does not.
            (FOLDER / name / "failing-input").write_bytes(data)
            raise

    with (FOLDER / name / "log").open("w") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    tempfile.tempdir = scratch
    corpus, dictionary = FOLDER / name / "corpus", FOLDER / name / "dictionary"
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    dictionary.write_text(
        "".join('"\\x' + word.hex(" ").replace(" ", "\\x") + '"\n' for word in target.words)
    )
    options = {
        "max_total_time": seconds,
        "max_len": 8_192,
        "timeout": 60,
        "rss_limit_mb": 1_024,
        "dict": dictionary,
        "artifact_prefix": f"{FOLDER / name}/",
        "print_final_stats": 1,
    }
    arguments = [sys.argv[0], str(corpus), *(f"-{key}={value}" for key, value in options.items())]
    atheris.Setup(arguments, check, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"{', '.join(NAMES)} (default: all)")
    parser.add_argument("--seconds", type=int, default=180, help="for each target (default: 180)")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(NAMES):
        parser.error(f"there is no target {min(unknown)!r}; choose from {', '.join(NAMES)}")
    import atheris

    # No target may find the developer's ledger, keys or proxies.
    os.environ.clear()
    os.environ.update(HOME=str(FOLDER), PYTHON_KEYRING_BACKEND="keyring.backends.fail.Keyring")
    # This takes long, so it is done once, and each target gets a fork of this process.
    with atheris.instrument_imports(include=["ledger", "meter", "supervisor"]):
        from tests.fuzz.targets import TARGETS
    failed = False
    for name in options.targets or NAMES:
        log = FOLDER / name / "log"
        log.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="tallygate-fuzz-") as scratch:
            arguments = (name, TARGETS[name], options.seconds, scratch)
            process = multiprocessing.get_context("fork").Process(target=fuzz, args=arguments)
            process.start()
            process.join()
        code = process.exitcode
        counts = re.findall(r"(?m)(?:^#|number_of_executed_units: )(\d+)", log.read_text(errors="replace"))
        verdict = f"failed; see {os.path.relpath(log)}" if code else "no finding"
        print(f"{name}: {int(counts[-1] if counts else 0):,} executions, {verdict}", flush=True)
        failed = failed or bool(code)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
