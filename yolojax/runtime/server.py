"""A web server for a few generated pages. It never reads the disk."""

import contextlib
import re
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator, Mapping
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

from yolojax.diagnostics import refusal

LOOPBACK = "127.0.0.1"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, address: Address, handler: type[BaseHTTPRequestHandler]) -> None:
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        super().__init__(address, handler)

    def server_bind(self) -> None:
        """On Windows, SO_REUSEADDR would let two runs listen on one port."""
        option = getattr(socket, "SO_EXCLUSIVEADDRUSE", socket.SO_REUSEADDR)
        self.socket.setsockopt(socket.SOL_SOCKET, option, 1)
        super().server_bind()

    def handle_error(self, *_: object) -> None:
        """A browser that goes away must not print into the command's output."""


class _PageServer(Server):
    pages: Mapping[str, Callable[[], str]]


class _Handler(BaseHTTPRequestHandler):
    server: _PageServer
    timeout = 10

    def do_GET(self) -> None:
        render = self.server.pages.get(self.path.partition("?")[0])
        if not render:
            self.send_error(404)
            return
        content = render().encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_: object) -> None:
        pass


@contextlib.contextmanager
def serving(address: Address, pages: Mapping[str, Callable[[], str]]) -> Iterator[Address]:
    """Gives the address in use, which tells what port 0 became."""
    with _PageServer(address, _Handler) as server:
        server.pages = pages
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield address._replace(port=server.server_address[1])
        finally:
            server.shutdown()


def parse_address(text: str) -> Address:
    """`PORT` on this machine alone, or `HOST:PORT`."""
    match = re.fullmatch(
        r"(?:([\w-]{1,63}(?:\.[\w-]{1,63})*):|\[([\w:.%]+)\]:)?(\d{1,5})", text, re.ASCII
    )
    if not match or int(match[3]) >= 2**16:
        raise refusal("serve", f"{text!r} is not PORT or HOST:PORT, with a port to 65535")
    return Address(match[1] or match[2] or LOOPBACK, int(match[3]))
