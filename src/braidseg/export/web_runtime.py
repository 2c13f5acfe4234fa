"""onnxruntime-web, which npm fetches once."""

import base64
import hashlib
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from braidseg.errors import UserError, say
from braidseg.files import atomic, cache_dir

PACKAGE, VERSION = "onnxruntime-web", "1.31.1"
SHA512 = "5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="
# Each backend's script and its WebAssembly. The WebGPU build is the native one, not JSEP.
BUILDS = {
    "wasm": ("ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm"),
    "webgpu": ("ort.webgpu.bundle.min.mjs", "ort-wasm-simd-threaded.asyncify.wasm"),
}


def runtime_files() -> dict[str, bytes]:
    """Those that `BUILDS` names."""
    wanted = {f"package/dist/{name}": name for names in BUILDS.values() for name in names}
    with tarfile.open(archive(), "r|gz") as members:
        return {
            wanted[member.name]: file.read()
            for member in members
            if member.name in wanted and (file := members.extractfile(member))
        }


def archive() -> Path:
    path = cache_dir("web") / f"{PACKAGE}-{VERSION}.tgz"
    if not _is_genuine(path):
        with tempfile.TemporaryDirectory() as scratch, atomic(path) as temporary:
            _fetch(scratch)
            if not _is_genuine(fetched := Path(scratch, path.name)):
                raise UserError(
                    f"The {PACKAGE} {VERSION} that npm gave is not the published one: its hash "
                    "differs. Check the registry that npm uses."
                )
            shutil.copyfile(fetched, temporary)
    return path


def _is_genuine(path: Path) -> bool:
    return path.is_file() and hashlib.sha512(path.read_bytes()).digest() == base64.b64decode(SHA512)


def _fetch(folder: str) -> None:
    if not (npm := shutil.which("npm")):
        raise UserError(
            f"The page needs {PACKAGE}, which npm fetches once: install Node.js, which has npm."
        )
    say(f"Fetching {PACKAGE} {VERSION} (35 MB) with npm, once")
    quietly = ["--ignore-scripts", "--no-update-notifier", "--loglevel=error"]
    command = [npm, "pack", f"{PACKAGE}@{VERSION}", *quietly]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        reason = " ".join(done.stderr.replace("npm error", "").split())[:200]
        raise UserError(f"npm could not fetch {PACKAGE}: {reason}")
