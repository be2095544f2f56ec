"""Starts everything for development: Postgres, the page's build, a worker and the web server."""

import argparse
import atexit
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import uvicorn

from noeta_pg import embedded, schema

HERE = Path(__file__).parent


def build_page() -> None:
    npm = shutil.which("npm") or sys.exit("The page is built with npm: install Node.js first.")
    print("Building the page...", flush=True)
    subprocess.run([npm, "install", "--no-fund", "--no-audit", "--loglevel=error"], cwd=HERE / "page", check=True)
    subprocess.run([npm, "run", "--silent", "build"], cwd=HERE / "page", check=True)


def keep_a_worker_running() -> None:
    """Replace it if it is killed, as a supervisor would. The short lease lets the next one take over soon."""
    while True:
        worker = subprocess.Popen([sys.executable, "-m", "noeta_pg", "worker", HERE / "agents.py", "--lease=3"])
        atexit.register(worker.terminate)
        print(f"A worker has started. To see a crash: kill -9 {worker.pid}", flush=True)
        if worker.wait() != -signal.SIGKILL:
            return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    try:
        listener = socket.create_server(("127.0.0.1", parser.parse_args().port))
    except OSError as error:
        sys.exit(f"{error.strerror}. Choose another --port.")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit())  # So that the worker is stopped too.

    build_page()
    os.environ["NOETA_DSN"] = os.environ.get("NOETA_DSN") or embedded.start()
    schema.install(os.environ["NOETA_DSN"])
    subprocess.run([sys.executable, HERE / "seed.py"], check=True)
    threading.Thread(target=keep_a_worker_running, daemon=True).start()
    print(f"Open http://127.0.0.1:{listener.getsockname()[1]}/ and sign in as ann, amy or bob, with demo.", flush=True)
    uvicorn.Server(uvicorn.Config("server:web", log_level="warning", timeout_graceful_shutdown=1)).run([listener])
