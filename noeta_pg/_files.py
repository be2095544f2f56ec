"""Folders that are at the top of a checkout, and inside the package once it is built."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_TOP = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent

MIGRATIONS = _TOP / "migrations"
EXAMPLES = _TOP / "examples"
