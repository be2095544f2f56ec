"""Queries on the application's own tables."""

import atexit
import os
from typing import Any, LiteralString

from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

SETTINGS = {"autocommit": True, "row_factory": dict_row}

pool = ConnectionPool(os.environ["NOETA_DSN"], min_size=1, max_size=10, kwargs=SETTINGS, open=True)
atexit.register(pool.close)


def query(sql: LiteralString, *values: Any) -> list[Any]:
    with pool.connection() as connection:
        cursor = connection.execute(sql, values or None)
        return cursor.fetchall() if cursor.description else []


def daily_tokens(company: str | None) -> int:
    [row] = query("select daily_tokens from assistant.companies where name = %s", company)
    return int(row["daily_tokens"])
