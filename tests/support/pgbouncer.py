"""Debian's PgBouncer, unpacked under .cache/, in front of one database on a socket of its own."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tests.support.waiting import until
from tools import debian

_PACKAGES = ["libevent-2[.]1-7(t64)?", "libc-?ares2", "pgbouncer"]
_CONFIGURATION = """
[databases]
{dbname} = host={host} port={port} dbname={dbname}
[pgbouncer]
unix_socket_dir = {folder}
listen_port = 6432
auth_type = trust
auth_file = {folder}/users
pool_mode = {mode}
default_pool_size = {size}
log_connections = 0
log_disconnections = 0
"""


def _program():
    program = debian.CACHE / "usr/sbin/pgbouncer"
    debian.CACHE.mkdir(parents=True, exist_ok=True)
    with (debian.CACHE / "pgbouncer.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            for package in _PACKAGES:
                debian.unpack(package)
    return program


@contextmanager
def pgbouncer(dsn, mode="transaction", size=4):
    """Yield a DSN that leads through it. Its log is shown when a test fails."""
    target = conninfo_to_dict(dsn)
    with tempfile.TemporaryDirectory(prefix="noeta-pg-pooler-", dir="/tmp") as name:
        folder = Path(name)
        (folder / "users").write_text(f'"{target["user"]}" ""\n')
        (folder / "ini").write_text(_CONFIGURATION.format(**target, folder=folder, mode=mode, size=size))
        command = [_program(), folder / "ini"]
        if os.geteuid() == 0:  # It refuses root, as the server does.
            for path in (folder, *folder.iterdir()):
                shutil.chown(path, "nobody")
            command.append("--user=nobody")
        libraries = ":".join(map(str, debian.CACHE.glob("usr/lib/*-linux-*")))
        pooled = make_conninfo(dsn, host=name, port=6432)
        with subprocess.Popen(command, env={"LD_LIBRARY_PATH": libraries}) as process:
            try:
                until(lambda: process.poll() is not None or pq.PGconn.ping(pooled.encode()) == pq.Ping.OK)
                assert process.poll() is None, "PgBouncer did not start"
                yield pooled
            finally:
                process.kill()
