"""`make gpu`: the CUDA tests, then the benchmarks, whose results go to experiments/gpu.

With `--tiny FOLDER`, it runs the benchmarks at a tiny size on whatever there is, into that folder.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from braidseg.errors import UserError
from braidseg.inference.devices import check_kernels, present_device
from braidseg.inference.hardware import device_name, usable_cores
from braidseg.runs.identity import versions

HERE = Path(__file__).parent
REPOSITORY = HERE.parents[1]


def python(*words: str | Path) -> None:
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    if status := subprocess.call([sys.executable, *words], cwd=REPOSITORY, env=environment):
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", type=Path, metavar="FOLDER")
    tiny, began, device = parser.parse_args().tiny, time.monotonic(), present_device()
    if not tiny:
        if device != "cuda":
            print("PyTorch sees no CUDA GPU here, so there is nothing to measure.")
            return
        try:
            check_kernels(device)
        except UserError as error:
            sys.exit(str(error))
        python("-m", "pytest", "-q", "-n", "4", "tests/gpu")
    out = (tiny or REPOSITORY / "experiments/gpu").resolve()
    out.mkdir(parents=True, exist_ok=True)
    for name in ("inference", "training"):
        python(HERE / f"{name}.py", out / f"{name}.csv", *["--tiny"] * bool(tiny))
    machine = {"device": device_name(device), "cores": usable_cores(), **versions()}
    machine["minutes"] = round((time.monotonic() - began) / 60, 1)
    (out / "machine.json").write_text(json.dumps(machine, indent=1) + "\n")
    print(f"The results are in {out}, after {machine['minutes']} minutes.")


if __name__ == "__main__":
    main()
