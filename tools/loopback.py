"""What the scripts that start a server on this machine share."""

import socket
import urllib.request

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # whatever proxy the user has set


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def is_healthy(url: str) -> bool:
    try:
        with DIRECT.open(f"{url}/health", timeout=5):
            return True
    except OSError:
        return False
