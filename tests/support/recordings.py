"""Finds the recordings of Okta, which are not in this repository."""

import os
from pathlib import Path

import pytest

DEFAULT_FOLDER = Path(__file__).parents[3] / "shared" / "reference" / "okta-recordings"


def recording_files():
    named = os.environ.get("HEELER_TEST_OKTA_RECORDINGS")
    paths = sorted(Path(named or DEFAULT_FOLDER).glob("*.jsonl"))
    if not paths:
        stop = pytest.fail if named or os.environ.get("CI") else pytest.skip
        stop("no Okta recordings: set HEELER_TEST_OKTA_RECORDINGS to a folder of *.jsonl files")
    return paths
