"""Unpack a Debian package under .cache/, which needs no root and installs nothing."""

import subprocess
import tempfile
from pathlib import Path

CACHE = Path(__file__).resolve().parent.parent / ".cache" / "debian"


class Unavailable(Exception):
    """This machine has no apt, or apt cannot get the package."""


def unpack(pattern: str) -> None:
    """Unpack the latest package whose whole name matches `pattern`."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:

        def run(*command: str | Path) -> str:
            try:
                return subprocess.run(command, cwd=scratch, check=True, capture_output=True, text=True).stdout
            except FileNotFoundError:
                raise Unavailable(f"this machine has no {command[0]}") from None
            except subprocess.CalledProcessError as error:
                raise Unavailable(error.stderr.strip()) from None

        def download(*options: str) -> None:
            found = run("apt-cache", *options, "search", "--names-only", f"^{pattern}$").splitlines()
            if not found:
                raise Unavailable(f"apt knows no package {pattern}")
            run("apt-get", *options, "download", max(line.split()[0] for line in found))

        try:
            download()
        except Unavailable:  # The system's package lists are missing or old, and only root may refresh them.
            Path(scratch, "lists", "partial").mkdir(parents=True)
            own_lists = ("-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}")
            run("apt-get", *own_lists, "update")
            download(*own_lists)
        run("dpkg", "--extract", next(Path(scratch).glob("*.deb")), CACHE)
