"""The static site that runs a model in the browser. Its own code is in page/."""

import gzip
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from braidseg.export.web_runtime import BUILDS, archive, runtime_files
from braidseg.files import bytes_hash
from braidseg.inference.benchmark import made_up_frame
from braidseg.inference.loading import from_onnx
from braidseg.inference.onnx_file import OnnxFile
from braidseg.media.colours import tints
from braidseg.media.overlay import OPACITY
from braidseg.ownership import OutputFolder
from braidseg.scaling import GRID, HALVINGS
from braidseg.spec import FORMAT_VERSION

PAGE, MANIFEST, SOURCE = Path(__file__).with_name("page"), "model.json", "site"
PIECE_BYTES = 20 * 10**6  # some hosts refuse a file of over 25 MB
PROBED_LOGITS = 256

Site = dict[str, bytes]


def build_site(file: OnnxFile) -> Site:
    runtime, spec = runtime_files(), file.spec
    site = {path.name: path.read_bytes() for path in PAGE.iterdir()}
    backends = {}
    # WebGPU has been reported to compute int8 wrongly.
    for backend in ["wasm"] if file.quantised else ["webgpu", "wasm"]:
        script, binary = (runtime[name] for name in BUILDS[backend])
        name = f"runtime-{bytes_hash(script)[:12]}.js"  # not every host knows .mjs
        site[name] = script
        backends[backend] = {"script": name, "binary": _packed(binary, "runtime", site)}
    manifest = {
        "format_version": FORMAT_VERSION,
        "name": spec.name,
        "gmacs": file.gmacs,
        "classes": spec.labels.names,
        "tints": tints(spec.labels),
        "opacity": OPACITY,
        "input": asdict(spec.input_size) | {"grid": GRID, "halvings": HALVINGS},
        "network": _packed(file.network.SerializeToString(), "network", site),
        "backends": backends,
        "probe": _probe(file, site),
    }
    return site | {MANIFEST: json.dumps(manifest).encode()}


def _packed(contents: bytes, stem: str, site: Site) -> dict[str, Any]:
    """Adds them to the site, compressed, under names that no browser can hold a stale copy of."""
    packed, pieces = gzip.compress(contents, 1, mtime=0), []
    for start in range(0, len(packed), PIECE_BYTES):
        piece = packed[start : start + PIECE_BYTES]
        pieces.append(f"{stem}-{bytes_hash(piece)[:12]}.bin")
        site[pieces[-1]] = piece
    return {"pieces": pieces, "bytes": len(packed)}


def _probe(file: OnnxFile, site: Site) -> dict[str, Any]:
    """A picture and some of its logits, by which the page tells whether a backend works."""
    rgb = made_up_frame(file.spec.input_size.size)
    logits = from_onnx(file, "onnxruntime").backend.run(rgb).transpose(2, 0, 1).ravel()
    places = np.linspace(0, logits.size - 1, PROBED_LOGITS).astype(int)
    picture = _packed(rgb.tobytes(), "probe", site)
    return {"picture": picture, "places": places.tolist(), "logits": logits[places].tolist()}


class SiteFolder:
    """Make it before the work: it refuses at once if a file of the user's is in the way."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with OutputFolder(path, "--web") as folder:
            folder.check([MANIFEST, *(file.name for file in PAGE.iterdir())], SOURCE)
        archive()  # or npm's absence would be told only after the checks

    def write(self, file: OnnxFile) -> Path:
        with OutputFolder(self.path, "--web") as folder:
            folder.replace_all(build_site(file), SOURCE)
        return self.path / "index.html"
