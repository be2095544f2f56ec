"""Find pgTAP, or fetch it. It is one SQL file, which loads into any supported Postgres."""

import os
import sys
from pathlib import Path

from tools import debian

MISSING = (
    "pgTAP is missing, so the SQL tests DID NOT RUN. Run `make test`, or set NOETA_PGTAP to the path of pgtap.sql."
)


def find() -> Path | None:
    if explicit := os.environ.get("NOETA_PGTAP"):
        return Path(explicit)
    found = (path for root in (debian.CACHE, Path("/")) for path in root.glob("usr/share/postgresql/*/*/pgtap.sql"))
    return next(found, None)


if __name__ == "__main__" and not find():
    try:
        debian.unpack("postgresql-[0-9]+-pgtap")
    except debian.Unavailable as error:
        print(f"WARNING: cannot fetch pgTAP: {error}", file=sys.stderr)
