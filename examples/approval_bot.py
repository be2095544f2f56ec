"""Allows small refunds as soon as they are asked for, and leaves every other request to people.

    NOETA_DSN=... python examples/approval_bot.py

It uses only SQL, and its role needs `approver` access. Run as many as you like: the first answer wins.
"""

import contextlib
import os
import sys
import time
from typing import Any

import psycopg
from psycopg import sql

LIMIT = 100
RESCAN_SECONDS = 30  # It also finds out a connection that has died in silence.
GONE = ("NT001", "NT002", "NT006")

OPEN = "select task_id, request_id, detail from noeta.requests where kind = 'approval'"
ALLOW = "select noeta.answer(%s, %s, 'allow', data => to_jsonb(%s::text), on_behalf_of => 'refund-bot')"


def allows(detail: Any) -> bool:
    """The policy. A model may have written the arguments, so it takes nothing about them for granted."""
    match detail:
        case {"tool": "refund", "arguments": {"amount": amount}} if type(amount) in (int, float):
            return bool(0 < amount <= LIMIT)
    return False


def settle(conn: psycopg.Connection, requests: psycopg.Cursor) -> None:
    for task_id, request_id, detail in requests:
        if allows(detail):
            try:
                conn.execute(ALLOW, [task_id, request_id, f"Refunds of up to {LIMIT} need no person."])
            except psycopg.Error as error:
                if error.sqlstate not in GONE:  # It may have closed since it was read.
                    raise


def follow(conn: psycopg.Connection) -> None:
    [(channel,)] = conn.execute("select noeta.request_channel()")
    conn.execute(sql.SQL("listen {}").format(sql.Identifier(channel)))
    while True:
        # Listen first and scan second, so that no request falls between the two.
        settle(conn, conn.execute(OPEN))
        rescan_at = time.monotonic() + RESCAN_SECONDS
        while (left := rescan_at - time.monotonic()) > 0:
            if task_ids := [notice.payload for notice in conn.notifies(timeout=left, stop_after=1)]:
                settle(conn, conn.execute(OPEN + " and task_id = any(%s)", [task_ids]))


def main() -> None:
    while True:
        try:
            with psycopg.connect(os.environ["NOETA_DSN"], autocommit=True, application_name="refund-bot") as conn:
                follow(conn)
        except psycopg.OperationalError as error:
            print(f"Connecting again: {error}", file=sys.stderr)
            time.sleep(1)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
