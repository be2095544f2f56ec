"""Fetch llama.cpp and the model into .cache/, once, and serve the model on a loopback port."""

import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache" / "real-model"
_SERVER = CACHE / "llama.cpp" / "bin" / "llama-server"
_WEIGHTS = CACHE / "smollm2-135m-instruct.gguf"


def fetch() -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    if not _SERVER.exists():
        if not shutil.which("micromamba"):
            sys.exit("llama.cpp comes from conda-forge: install micromamba, and run this again.")
        print(f"Installing llama.cpp in {CACHE}")
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(_SERVER.parents[1])]
        subprocess.run([*create, "--override-channels", "--channel", "conda-forge", "llama.cpp=*=cpu*"], check=True)
    if not _WEIGHTS.exists():
        print(f"Downloading the model to {CACHE}")
        subprocess.run([sys.executable, "-m", "uv", "run", "--quiet", HERE / "convert.py", _WEIGHTS], check=True)


@contextmanager
def serving() -> Iterator[str]:
    """Yield the base URL of its OpenAI API."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [str(_SERVER), "--model", str(_WEIGHTS), "--jinja", "--chat-template-file", str(HERE / "chat.jinja")]
    # Its threads spin while they wait for each other, so on a busy machine one is faster than several.
    command += ["--host", "127.0.0.1", "--port", str(port), "--ctx-size", "2048", "--parallel", "1", "--threads", "1"]
    log = CACHE / "llama-server.log"
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            deadline = time.monotonic() + 120
            while not _is_ready(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"llama-server did not start: see {log}")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _is_ready(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
