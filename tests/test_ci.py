"""The suite's own promise: in CI, a missing program fails its tests."""

import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.parametrize(("variables", "outcome"), [({"CI": "true"}, "1 failed, 1 error"), ({}, "2 skipped")])
def test_a_missing_program_is_skipped_only_outside_ci(variables, outcome):
    tests = ["test_s3.py::test_other_files_are_left_alone", "test_compose.py::test_the_example_settings_are_all_used"]
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *(f"tests/{name}" for name in tests)]
    ended = subprocess.run(command, cwd=ROOT, env=variables | {"PATH": ""}, capture_output=True, text=True)
    assert outcome in ended.stdout.splitlines()[-1]
