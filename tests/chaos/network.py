"""Hosts on a bridge, each a Linux network namespace. The bridge has one too, so no packet can leave for elsewhere."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

_SEALED = "NOETA_CHAOS_SEALED"


def seal_this_process():
    """Start this program over in a namespace of its own. Postgres is still in reach, by its socket file."""
    if os.environ.get(_SEALED):
        return
    as_user = ["--user", "--map-current-user", "--keep-caps"] if os.geteuid() else []
    unshare = ["unshare", *as_user, "--net"]
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    if subprocess.run(
        " ".join([*unshare, "ip link show"]), shell=True, stdout=subprocess.DEVNULL, env={"PATH": path}
    ).returncode:
        sys.exit("Partitions need Linux, `unshare`, `ip` and leave to make namespaces. Without them: --no-namespaces")
    os.execvpe("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]], {**os.environ, "PATH": path, _SEALED: "1"})


class Loopback(ExitStack):
    """No network: every host is this one."""

    address = "127.0.0.1"

    def add_host(self, number):
        return None


class Network(ExitStack):
    address = "10.77.0.254"

    def __enter__(self):
        assert os.environ.get(_SEALED), "this would change the machine's own network"
        _ip("link set lo up", "link add bridge type bridge", f"addr add {self.address}/24 dev bridge")
        _ip("link set dev bridge address 02:00:00:00:00:fe up")
        return super().__enter__()

    def add_host(self, number):
        """Return the path of the new host's namespace."""
        keeper = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.enter_context(keeper).stdout.readline()
        namespace = f"/proc/{keeper.pid}/ns/net"
        _ip(f"link add host{number} type veth peer name eth0 netns {keeper.pid}")
        _ip(f"link set host{number} master bridge up")
        _ip(f"addr add 10.77.0.{number}/24 dev eth0", "link set eth0 up", on=["nsenter", f"--net={namespace}"])
        return namespace

    @contextmanager
    def partition(self, number, one_way):
        """Drop a host's packets without a word. `one_way` drops only those that go to it."""
        cut, mend = (
            (f"route add blackhole 10.77.0.{number}", f"route del blackhole 10.77.0.{number}")
            if one_way
            else (f"link set host{number} nomaster", f"link set host{number} master bridge")
        )
        _ip(cut)
        try:
            yield
        finally:
            _ip(mend)


def _ip(*commands, on=()):
    subprocess.run([*on, "ip", "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)
