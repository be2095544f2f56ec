"""Makes a call with sql/plain/ and without it, and compares all that it returns, stores and notifies."""

import re
from collections import Counter

import psycopg

PLAIN = ("_claim_plain", "_append_plain", "_deliver_plain")
TABLES = ("_task", "_event", "_inbox", "_request", "_timer", "_published", "_restarted", "_label", "_unique")
CALLERS = re.compile(r"noeta\.(claim|append_many|signal|deliver|deliver_many)\(")

_SWITCH = "begin\n  if current_setting('test.general', true) = 'on' then return; end if;\n"
_NOTIFY = """
create or replace function noeta._notify(channel text, payload text) returns void
language plpgsql as $$ begin raise notice 'notify % %', channel, payload; end $$
"""
_STORED = " union all ".join(f"select t::text as row from noeta.{table} t" for table in TABLES)
_EPOCH = re.compile(r"\b\d{16}\b")


class BothPaths:
    def __init__(self, db):
        self.db = db
        #: How often each plain function has done something.
        self.used = Counter()
        self._heard = set()
        db.add_notice_handler(self._hear)
        db.execute(_NOTIFY)
        for name in PLAIN:
            source = db.execute("select pg_get_functiondef(%s::regproc) as it", [f"noeta.{name}"]).fetchone()["it"]
            head, _, body = source.partition("\nbegin\n")
            body = body.replace("\nend\n$function$", f"\nif found then raise notice '{name}'; end if;\nend\n$function$")
            db.execute(f"{head}\n{_SWITCH}{body}")

    def compare(self, query, arguments):
        if CALLERS.search(query):
            old = {str(row["epoch"]) for row in self.db.execute("select distinct epoch from noeta._task")}
            assert self._outcome("off", query, arguments, old) == self._outcome("on", query, arguments, old)

    def _outcome(self, general, query, arguments, old):
        self._heard = set()
        try:
            with self.db.transaction(force_rollback=True):
                self.db.execute(f"set local test.general = {general}")
                returned = [row | {"bytes": None} for row in self.db.execute(query, arguments)]
                stored = [row["row"] for row in self.db.execute(_STORED)]
        except psycopg.Error as error:
            return error.sqlstate
        # A new epoch comes from the real clock.
        lines = [
            _EPOCH.sub(lambda epoch: epoch[0] if epoch[0] in old else "new", row) for row in (repr(returned), *stored)
        ]
        return sorted(lines), self._heard

    def _hear(self, notice):
        if notice.message_primary in PLAIN:
            self.used[notice.message_primary] += 1
        else:
            self._heard.add(notice.message_primary)
