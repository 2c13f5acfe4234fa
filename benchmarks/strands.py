"""Still pictures and video, for several models in one run, against the first one's times.

python benchmarks/strands.py VIDEO MODEL MODEL...
"""

import sys
from itertools import islice
from pathlib import Path

import braidseg
from braidseg.inference.benchmark import Contender, time_side_by_side, time_streams
from braidseg.media.video import read_frames
from braidseg.scaling import resize_rgb

FRAMES, ROUNDS = 121, 3


def main(video: Path, models: list[str]) -> None:
    segmenters = [braidseg.load(model) for model in models]
    size = segmenters[0].spec.input_size.size
    frames = [resize_rgb(frame.rgb, size) for frame in islice(read_frames(video), FRAMES)]
    pairs = zip(models, segmenters, strict=True)
    stills = time_side_by_side([Contender(*pair, frames[0], 0, 0) for pair in pairs])
    streams = time_streams(segmenters, frames, ROUNDS)
    for still, stream in zip(stills, streams, strict=True):
        print(
            f"{still['model']} ({still['precision']}, {still['size']})\n"
            f"  a still: {still['median_ms']:.1f} ms, "
            f"{still['median_ms'] / stills[0]['median_ms']:.2f} times the first's\n"
            f"  on video: {stream['mean_ms']:.1f} ms, p95 {stream['p95_ms']:.1f}; "
            f"{stream['mean_ms'] / streams[0]['mean_ms']:.2f} times the first's on video, "
            f"{stream['mean_ms'] / stills[0]['median_ms']:.2f} times its still"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
