"""Headless Chromium with a fake camera, and a host that sets no headers."""

import base64
import shutil
import tempfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium")
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Keeps the newest result, and counts them.
LISTENER = """
window.frames_done = 0;
document.addEventListener("segmented", ({ detail }) => { window.last = detail; frames_done++; });
document.addEventListener("change", () => { window.frames_at_choice = frames_done; }, true);
"""
PHONE = {"viewport": {"width": 390, "height": 750}, "has_touch": True, "is_mobile": True}


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def running(server):
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}/"
    finally:
        server.shutdown()
        server.server_close()


def plain_host(folder):
    return running(ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=folder)))


def _write_y4m(path, frames, fps):
    height, width = frames[0].shape[:2]
    planes = (b"FRAME\n" + cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420).tobytes() for rgb in frames)
    path.write_bytes(
        f"YUV4MPEG2 W{width} H{height} F{fps}:1 C420jpeg\n".encode() + b"".join(planes)
    )


@contextmanager
def new_page(camera=None, fps=30, flags=(), **device):
    """Without `camera`, a list of frames, there is one but the visitor refuses it."""
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as scratch:
        flags = [*OFFLINE, *flags, "--use-fake-device-for-media-stream"]
        flags.append("--use-fake-ui-for-media-stream" + "=deny" * (not camera))
        if camera:
            _write_y4m(clip := Path(scratch, "camera.y4m"), camera, fps)
            flags.append(f"--use-file-for-fake-video-capture={clip}")
        with playwright.chromium.launch(executable_path=CHROMIUM, args=flags) as browser:
            page = browser.new_context(**device).new_page()
            page.set_default_timeout(120_000)
            page.add_init_script(LISTENER)
            yield page


def wait_for_frames(page, count=1):
    """For so many more, or until the page says what went wrong."""
    page.evaluate(
        """(count) => new Promise((resolve, reject) => {
            document.addEventListener("segmented", () => --count || resolve());
            let last = count;
            setInterval(() => {
                if (last === count) reject(new Error(document.body.innerText));
                last = count;
            }, 60_000);
        })""",
        count,
    )


def open_file(page, path):
    """Returns once its first frame is shown."""
    page.locator("#open:enabled").wait_for()
    page.locator("#file").set_input_files(path)
    while page.evaluate("frames_done === frames_at_choice"):
        assert path.name not in page.locator("#message").text_content()
        page.wait_for_timeout(50)


def shown_labels(page):
    text, *size = page.evaluate("[last.labels.toBase64(), last.height, last.width]")
    return np.frombuffer(base64.b64decode(text), np.uint8).reshape(size)


def shown_picture(page):
    text = page.evaluate("document.querySelector('#stage').toDataURL()").partition(",")[2]
    return cv2.imdecode(np.frombuffer(base64.b64decode(text), np.uint8), cv2.IMREAD_COLOR_RGB)
