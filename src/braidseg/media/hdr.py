"""From decoded frames to the ordinary RGB that networks are trained on, also from HDR video."""

from typing import Any

import numpy as np

HDR_TRANSFERS = (16, 18)  # PQ and HLG, as ITU-T H.273 numbers them
# This intent keeps all that is below paper white as SDR shows it, and clips the highlights.
# The perceptual one dims the whole picture to make room for them, which changes the masks.
TO_SDR = "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"


class ToRgb:
    """Use one for all the frames of a video: FFmpeg takes seconds to make its colour table."""

    def __init__(self) -> None:
        self.graph: Any = None

    def __call__(self, frame: Any) -> np.ndarray:
        if frame.color_trc not in HDR_TRANSFERS:
            return frame.to_ndarray(format="rgb24")
        self.graph = self.graph or _tone_mapper(frame)
        self.graph.push(frame)
        return self.graph.pull().to_ndarray()


def _tone_mapper(frame: Any) -> Any:
    from av.filter import Graph

    graph = Graph()
    source = graph.add(
        "buffer",
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1:"
        f"colorspace={frame.colorspace}:range={frame.color_range}",
    )
    steps = graph.add("scale", TO_SDR), graph.add("format", "rgb24"), graph.add("buffersink")
    graph.link_nodes(source, *steps).configure()
    return graph
