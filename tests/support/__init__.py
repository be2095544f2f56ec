"""What tests share, apart from fixtures: `from tests.support import connect, until`."""

from tests.support.databases import OWNER, as_superuser, connect, connect_async, psql
from tests.support.waiting import until, until_async, until_blocked

__all__ = ["OWNER", "as_superuser", "connect", "connect_async", "psql", "until", "until_async", "until_blocked"]
