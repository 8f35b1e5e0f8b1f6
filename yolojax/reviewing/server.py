"""The review page's server. It writes files, so it answers only its own page on this machine."""

import io
import json
import re
import secrets
import urllib.parse
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from PIL import Image

from yolojax.diagnostics import InputError
from yolojax.media.images import ImageError, read_image
from yolojax.reviewing.editing import ChangedElsewhere, Editor
from yolojax.reviewing.page import review_page
from yolojax.runtime.server import LOOPBACK, Address, Server

_LONGEST_SIDE, _LARGEST_BODY = 4096, 2**24
_CHANGED = "The file has been changed elsewhere, so this was not saved. This is how it is now."


class ReviewServer(Server):
    """An image is asked for by its place in the queue, so no request can name a file."""

    def __init__(self, port: int, editor: Editor, exif: bool) -> None:
        super().__init__(Address(LOOPBACK, port), _Handler)
        self.editor, self.exif, self.token = editor, exif, secrets.token_urlsafe(24)
        self.hosts = [f"{host}:{self.server_address[1]}" for host in (LOOPBACK, "localhost")]

    @property
    def url(self) -> str:
        return f"http://{self.hosts[0]}/?token={self.token}"


class _Handler(BaseHTTPRequestHandler):
    server: ReviewServer
    timeout = 10

    def do_GET(self) -> None:
        address = urllib.parse.urlsplit(self.path)
        if not self._is_ours(dict(urllib.parse.parse_qsl(address.query)).get("token", "")):
            self._fail(HTTPStatus.FORBIDDEN, "Open the address that yolojax review printed.")
            return
        try:
            self._answer(address.path)
        except ChangedElsewhere:
            self._fail(HTTPStatus.CONFLICT, _CHANGED)
        except ImageError as error:
            self._fail(HTTPStatus.NOT_FOUND, f"The image {error}.")
        except (InputError, OSError) as error:
            self._fail(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            self._fail(HTTPStatus.BAD_REQUEST, "The request is not valid.")

    do_POST = do_GET

    def _is_ours(self, token: str) -> bool:
        """Another site can neither guess the token, nor pass for us under a name of its own."""
        host, origin = self.headers["Host"], self.headers["Origin"]
        is_same = origin == f"http://{host}" or (origin is None and self.command == "GET")
        has_token = secrets.compare_digest(token.encode(), self.server.token.encode())
        return host in self.server.hosts and is_same and has_token

    def _answer(self, path: str) -> None:
        editor, asked = self.server.editor, re.fullmatch(r"/(image|labels)/([0-9]{1,9})", path)
        if path == "/":
            self._send(review_page().encode(), "text/html; charset=utf-8")
        elif path == "/queue":
            self._send(json.dumps(editor.queue()).encode())
        elif not asked or (number := int(asked[2])) >= len(editor.entries):
            self._fail(HTTPStatus.NOT_FOUND, "There is no such page.")
        elif asked[1] == "image":
            self._send(_encoded(editor.entries[number].image, self.server.exif), "image/jpeg")
        elif self.command == "GET":
            self._send(json.dumps(editor.state(number)).encode())
        elif 0 < (length := int(self.headers["Content-Length"])) <= _LARGEST_BODY:
            self._send(
                json.dumps(editor.save(number, json.loads(self.rfile.read(length)))).encode()
            )
        else:
            self._fail(HTTPStatus.BAD_REQUEST, "The request is empty or too long.")

    def _fail(self, status: HTTPStatus, message: str) -> None:
        self._send(message.encode(errors="replace"), "text/plain; charset=utf-8", status)

    def _send(self, content: bytes, kind: str = "application/json", status: int = 200) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Referrer-Policy", "same-origin")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("X-Frame-Options", "DENY")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_: object) -> None:
        pass


def _encoded(path: str, exif: bool) -> bytes:
    """As training sees it, whatever its format and rotation."""
    image, encoded = Image.fromarray(read_image(path, 3, exif)), io.BytesIO()
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(encoded, "JPEG", quality=92)
    return encoded.getvalue()
