"""The page in headless Chromium, with a fake camera of 640x480 at 60 FPS: its speed and memory.

python benchmarks/page.py MODEL VIDEO [FRAMES]
"""

import sys
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from braidseg.export.live import serve
from braidseg.export.site import build_site
from braidseg.inference.loading import load_onnx
from braidseg.media.video import read_frames
from braidseg.scaling import resize_rgb

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browser import new_page, running, wait_for_frames

WARM_UP, STRETCHES = 100, 5
TIMES = """
window.times = [];
document.addEventListener("segmented", ({ detail }) =>
    times.push([performance.now(), detail.networkMs, detail.otherMs]));
"""


def megabytes(browser: Any) -> float:
    """Of all its processes, with shared pages counted once. Linux only."""
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    texts = (Path(f"/proc/{process['id']}/smaps_rollup").read_text() for process in processes)
    return sum(int(text.split("Pss:")[1].split()[0]) for text in texts) / 1024


def main(model: Path, video: Path, count: int) -> None:
    clip = [resize_rgb(frame.rgb, (480, 640)) for frame in islice(read_frames(video), 120)]
    server = serve(build_site(load_onnx(model, trust_code=False)), 0)
    with running(server) as address, new_page(clip, 60) as page:
        page.add_init_script(TIMES)
        page.goto(address)
        wait_for_frames(page, min(WARM_UP, count // STRETCHES))
        print(page.inner_text("#status"))
        for _ in range(STRETCHES):
            page.evaluate("times.length = 0")
            wait_for_frames(page, count // STRETCHES)
            ends, network, other = np.array(page.evaluate("times")).T
            frame = np.diff(ends).mean()
            print(
                f"{1000 / frame:.1f} FPS: a frame every {frame:.1f} ms. For each, the network "
                f"takes {network.mean():.1f} of a worker, and the other work {other.mean():.1f}. "
                f"{megabytes(page.context.browser):.0f} MB"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 500)
