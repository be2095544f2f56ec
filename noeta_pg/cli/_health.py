"""A worker's health, over HTTP. It is served from a thread, so that it can report a blocked event loop."""

import json
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

import click

from noeta_pg import _forks
from noeta_pg.worker import Worker


@contextmanager
def serving_health(worker: Worker, host: str, port: int) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            if self.path.partition("?")[0] != "/health":
                self.send_error(404)
                return
            health = worker.health()
            body = json.dumps(health).encode()
            self.send_response(200 if health["ok"] else 503)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def do_HEAD(self) -> None:
            self.do_GET()

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingTCPServer):  # Not http.server's, which would wait for DNS to learn its own name.
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise click.ClickException(f"Cannot serve health checks on {host}:{port}: {error.strerror}") from None
    _forks.withhold(server)
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="noeta-pg health", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
