"""Start, find and stop the server of one folder.

Two file locks make this safe among many processes. `control.lock` is held by whoever is starting or stopping the
server. `alive.lock` is inherited by every process of the server, so the system releases it when the last one is
gone, however that came about. It tells whether the server runs; a process id, which may have been reused, cannot.
"""

import fcntl
import hashlib
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self

from psycopg import pq
from psycopg.conninfo import make_conninfo

from noeta_pg.embedded import _binaries
from noeta_pg.embedded._account import Account
from noeta_pg.embedded._binaries import EmbeddedError

StopMode = Literal["smart", "fast", "immediate"]

_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}
_PORT = 5432  # Only names the socket file. Nothing listens on TCP.
_PATIENCE_SECONDS = 60


class _Postmaster(NamedTuple):
    """What a server wrote in postmaster.pid."""

    pid: int
    data: Path
    port: str
    socket_folder: Path

    @property
    def socket(self) -> Path:
        return self.socket_folder / f".s.PGSQL.{self.port}"

    def ping(self) -> int:
        return pq.PGconn.ping(_dsn(self.socket_folder, self.port).encode() + b" connect_timeout=5")


class Server:
    """The Postgres whose data is in `folder`. `settings` apply from the next time that it is launched."""

    def __init__(self, folder: str | Path, settings: Mapping[str, object] | None = None) -> None:
        self.folder = Path(folder).resolve()
        self.settings = dict(settings or {})
        self.log = self.folder / "postgres.log"
        self._data = self.folder / "data"

    @property
    def dsn(self) -> str:
        """How to connect as the superuser. It is known after the first start, and stays the same over restarts."""
        postmaster = self._postmaster() if self.running else None
        if postmaster:
            return _dsn(postmaster.socket_folder, postmaster.port)
        return _dsn(self._runtime / "socket", str(self.settings.get("port", _PORT)))

    @cached_property
    def bin(self) -> Path:
        """The folder of this server's programs, psql and pg_dump among them."""
        version = self._data / "PG_VERSION"
        return _binaries.find(int(version.read_text()) if version.exists() else None)

    @property
    def running(self) -> bool:
        """Whether any process of the server is alive."""
        try:
            with (self.folder / "alive.lock").open("rb") as alive:
                fcntl.flock(alive, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except (FileNotFoundError, NotADirectoryError):
            pass
        return False

    @property
    def pid(self) -> int | None:
        """The id of the server's main process, if it runs."""
        postmaster = self._postmaster()
        return postmaster.pid if postmaster and self.running else None

    def start(self) -> bool:
        """Return once the server takes connections, saying whether this call launched it."""
        with self._explained("start"):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._lock("control.lock") as control:
                postmaster = self._postmaster()
                if postmaster and self.running and not postmaster.socket.exists():
                    self._shut_down("fast")  # Something has cleaned /tmp, and nobody can connect.
                if self._settle():
                    return False
                self._launch(control)
                if not self._settle():
                    raise EmbeddedError(f"The embedded Postgres did not start. {self._log_tail()}")
                return True

    def stop(self, mode: StopMode = "fast") -> bool:
        """Return once the server is gone, saying whether it was running. "immediate" is as good as a crash."""
        with self._explained("stop"):
            if not (self.folder / "id").exists():
                return False
            with self._lock("control.lock"):
                was_running = self.running
                self._shut_down(mode)
                shutil.rmtree(self._runtime, ignore_errors=True)
                return was_running

    def restart(self, mode: StopMode = "fast") -> None:
        """Stop the server and start it again."""
        self.stop(mode)
        self.start()

    @property
    def _runtime(self) -> Path:
        """A folder for the socket, whose path may be only 103 bytes long: too few for many projects, or for TMPDIR.

        The id keeps a new server apart from one that is still dying because its folder, of the same name, was deleted.
        """
        identity = f"{os.geteuid()} {self.folder} {(self.folder / 'id').read_text()}"
        return Path("/tmp") / f"noeta-pg-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:12]}"

    def _launch(self, control: int) -> None:
        account = Account.for_data(self._data)
        original = self.bin
        self._prepare_folders(account)
        programs = account.runnable(original, spare=self._runtime / "postgres")
        if not self._data.exists():
            self._create_data(account, programs, control)
        account.own(self._data)
        self._clear_stale_files()

        settings = {
            "listen_addresses": "",
            "port": _PORT,
            "unix_socket_directories": self._runtime / "socket",
            **self.settings,
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        with self._lock("alive.lock") as alive:
            server = self._spawn(account, programs / "postgres", self._data, options, lock=alive)
        threading.Thread(target=server.wait, name="embedded-postgres", daemon=True).start()  # Leave no zombie.

    def _prepare_folders(self, account: Account) -> None:
        if not (self.folder / "id").exists():
            (self.folder / "id").write_text(secrets.token_hex(8))
            with suppress(FileExistsError), (self.folder / ".gitignore").open("x") as ignore:
                ignore.write("*\n")
        self._runtime.mkdir(mode=0o700, exist_ok=True)
        if self._runtime.is_symlink() or self._runtime.stat().st_uid != os.geteuid():
            raise EmbeddedError(f"{self._runtime}, where the socket belongs, is somebody else's. Have it removed.")
        self._runtime.chmod(0o711)
        account.own(self._runtime / "socket")

    def _create_data(self, account: Account, programs: Path, control: int) -> None:
        # Made aside and then renamed, so that an interruption never leaves half a database.
        draft = self.folder / "data.new"
        shutil.rmtree(draft, ignore_errors=True)
        account.own(draft)
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-instructions"]
        if self.settings.get("fsync") == "off":
            options.append("--no-sync")
        if self._spawn(account, programs / "initdb", draft, options, lock=control).wait() != 0:
            raise EmbeddedError(f"Cannot create the embedded Postgres's data. {self._log_tail()}")
        draft.rename(self._data)

    def _clear_stale_files(self) -> None:
        """Remove the lock files of a dead server, which Postgres would respect if its process id were in use again."""
        postmaster = self._postmaster()
        if postmaster and postmaster.data == self._data and postmaster.ping() != pq.Ping.NO_RESPONSE:
            raise EmbeddedError(f"Process {postmaster.pid}, not started by noeta-pg, is serving {self._data}. Stop it.")
        for stale in (self._data / "postmaster.pid", *(self._runtime / "socket").iterdir()):
            stale.unlink(missing_ok=True)

    def _spawn(
        self, account: Account, program: Path, data: Path, options: list[str], lock: int
    ) -> subprocess.Popen[bytes]:
        """Run a program that holds `lock` for as long as it lives, out of reach of our terminal's Ctrl-C."""
        with account.way_into(data) as (path, descriptors), self.log.open("ab") as log:
            return subprocess.Popen(
                [program, "-D", path, *options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env={name: os.environ[name] for name in ("PATH", "TZ", "LD_LIBRARY_PATH") if name in os.environ}
                | {"LC_ALL": "C"},
                pass_fds=[lock, *descriptors],
                start_new_session=True,
                **account.popen_options,
            )

    def _settle(self) -> bool:
        """Wait while the server is starting or dying, and return whether it ended up taking connections."""

        def answers() -> bool:
            postmaster = self._postmaster()
            return postmaster is not None and postmaster.ping() == pq.Ping.OK

        self._wait(lambda: not self.running or answers(), "is running but takes no connections")
        return self.running

    def _shut_down(self, mode: StopMode) -> None:
        self._wait(lambda: not self.running or self.pid is not None, "is running but has no postmaster.pid")
        if pid := self.pid:
            with suppress(ProcessLookupError):
                os.kill(pid, _SIGNALS[mode])
        self._wait(lambda: not self.running, "has not stopped")

    def _wait(self, done: Callable[[], bool], problem: str) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not done():
            if time.monotonic() > deadline:
                raise EmbeddedError(f"After {_PATIENCE_SECONDS} s the embedded Postgres {problem}. {self._log_tail()}")
            time.sleep(0.01)

    def _postmaster(self) -> _Postmaster | None:
        try:
            pid, data, _, port, socket_folder, *_ = os.fsdecode((self._data / "postmaster.pid").read_bytes()).split(
                "\n"
            )
            return _Postmaster(int(pid), Path(data), port, Path(socket_folder)) if socket_folder else None
        except (FileNotFoundError, ValueError):  # Postgres writes the file in steps.
            return None

    def _log_tail(self) -> str:
        lines = self.log.read_text(errors="replace").splitlines()
        return "\n  ".join([f"The end of {self.log}:", *lines[-5:]])

    @contextmanager
    def _lock(self, name: str) -> Iterator[int]:
        with (self.folder / name).open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file.fileno()

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise EmbeddedError(f"Cannot {verb} the embedded Postgres in {self.folder}: {error}") from error


class TemporaryServer(Server):
    """A server for tests, with fsync off. `with` starts it, and afterwards stops it and deletes its data."""

    def __init__(self, settings: Mapping[str, object] | None = None) -> None:
        super().__init__(tempfile.mkdtemp(prefix="noeta-pg-data-"), {"fsync": "off", **(settings or {})})
        self._discard = weakref.finalize(self, _discard, self.folder, os.getpid())

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._discard()


def _discard(folder: Path, creator: int) -> None:
    if os.getpid() == creator:  # A forked child that exits must not take the server along.
        Server(folder).stop("immediate")
        shutil.rmtree(folder)


def _dsn(socket_folder: Path, port: str) -> str:
    return make_conninfo(host=str(socket_folder), port=port, user="postgres", dbname="postgres")
