"""Finds the package's data files."""

from pathlib import Path


def find_share_file(relative_path: str) -> Path:
    """Return a file of config/ or resource/, from the checkout or else from the install prefix."""
    ancestors = Path(__file__).parents[2:]
    directories = (ancestors[0], *(prefix / "share/sonic_ros" for prefix in ancestors))
    return next(filter(Path.exists, (directory / relative_path for directory in directories)))
