"""Prometheus's programs, for the tests that need them."""

import os
import shutil
import subprocess

import pytest


def program(name):
    if found := shutil.which(name):
        return found
    if os.environ.get("TALLYGATE_REQUIRE"):
        pytest.fail(f"{name} is not installed, and TALLYGATE_REQUIRE forbids skipping", pytrace=False)
    pytest.skip(f"{name} is not installed")


def promtool(*arguments, given=None):
    done = subprocess.run([program("promtool"), *arguments], input=given, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr
