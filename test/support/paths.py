"""Locations of the repository and the test data."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
GOLDEN = ROOT / "test" / "golden"
DATA_DIRECTORY = ROOT.parent / "shared" / "data"


def get_data_path(*parts):
    """Return a path in the third-party data directory, outside the repository. Skip the test if that is absent."""
    if not DATA_DIRECTORY.is_dir():
        pytest.skip("needs third-party policies and motions in ../shared/data")
    return DATA_DIRECTORY.joinpath(*parts)
