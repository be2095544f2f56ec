"""Imports the workers' code once, and forks each worker from that. A killed worker would else import for seconds.

It alone signals and reaps them, so no signal can reach a process id that has passed to another. They end with it.
"""

import contextlib
import ctypes
import gc
import importlib
import os
import runpy
import signal
import sys
from multiprocessing.connection import Connection
from pathlib import Path


def serve(harness):
    """Return only in a new worker, with its orders."""
    pids = {}
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            for name, pid in list(pids.items()):
                exited, status = os.waitpid(pid, os.WNOHANG)
                if exited:
                    del pids[name]
                    harness.send((name, os.waitstatus_to_exitcode(status)))
            if harness.poll(0.05):
                name, order = harness.recv()
                if isinstance(order, dict):
                    if not (pid := os.fork()):
                        harness.close()
                        return order
                    pids[name] = pid
                elif name in pids:
                    os.kill(pids[name], order)
    for pid in pids.values():
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    os._exit(0)


def become(command, environment, namespace, log):
    with Path(log).open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if namespace:
        with Path(namespace).open() as file:
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
                raise OSError(ctypes.get_errno(), f"cannot enter {namespace}")
    os.environ.update(environment)
    sys.argv = command
    runpy.run_module(command[0], run_name="__main__")


if __name__ == "__main__":
    descriptor, *modules = sys.argv[1:]
    for module in ("noeta_pg.cli.worker", *modules):
        importlib.import_module(module)
    gc.freeze()
    become(**serve(Connection(int(descriptor))))
