"""Serves a model's site from memory, to this machine only."""

import webbrowser
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath
from threading import Thread
from typing import Any

from braidseg.errors import UserError, say
from braidseg.export.site import Site, build_site
from braidseg.export.web_runtime import archive
from braidseg.inference.loading import load_onnx

LOOPBACK = "127.0.0.1"
TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css",
    ".js": "text/javascript",
    ".json": "application/json",
}
HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",  # these two allow threads
    "Cross-Origin-Embedder-Policy": "require-corp",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def live(model: Path, port: int, trust_code: bool) -> None:
    archive()
    with serve(build_site(load_onnx(model, trust_code)), port) as server:
        address = f"http://{LOOPBACK}:{server.server_port}/"
        print(address, flush=True)
        say("Open that in a browser on this machine. Ctrl-C ends it.")
        # Some browsers return only once they are closed.
        Thread(target=webbrowser.open, args=[address], daemon=True).start()
        with suppress(KeyboardInterrupt):
            server.serve_forever()


def serve(site: Site, port: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self) -> bytes:
            name = self.path.partition("?")[0].removeprefix("/") or "index.html"
            # Any web page can point a name of its own at this address, and then read the model.
            if self.headers.get("Host", "").partition(":")[0] not in (LOOPBACK, "localhost"):
                self.send_error(HTTPStatus.FORBIDDEN)
                return b""
            if name not in site:
                self.send_error(HTTPStatus.NOT_FOUND)
                return b""
            self.send_response(HTTPStatus.OK)
            kind = TYPES.get(PurePosixPath(name).suffix, "application/octet-stream")
            headers = HEADERS | {"Content-Type": kind, "Content-Length": str(len(site[name]))}
            for key, value in headers.items():
                self.send_header(key, value)
            self.end_headers()
            return site[name]

        def do_GET(self) -> None:
            with suppress(ConnectionError):  # the page was closed
                self.wfile.write(self.do_HEAD())

        def log_message(self, *_: Any) -> None:
            pass

    try:
        return ThreadingHTTPServer((LOOPBACK, port), Handler)
    except OSError as error:
        raise UserError(f"--port {port} cannot be used: {error.strerror}. Leave it out.") from None
