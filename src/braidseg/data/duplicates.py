"""Finds copies of one picture, also resized or recompressed, without comparing every pair."""

import base64
from collections import defaultdict

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

SIDE = 24
BANDS, BAND_BITS = 12, 16
BUCKET_LIMIT = 32  # pictures compared in a bucket, which bounds the time for look-alike sets
MIN_CORRELATION = 0.99
DETAIL_CORRELATION = 0.9


def thumbnail(rgb: np.ndarray) -> str:
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    small = cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return base64.b64encode(small.tobytes()).decode()


def group_copies(thumbnails: list[str], sources: list[list[str]]) -> list[int]:
    """A group number for each picture. Pictures that share one of their `sources` are copies."""
    groups = DisjointSet(range(len(thumbnails)))
    first_with: dict[str, int] = {}
    for index, keys in enumerate(sources):
        for key in keys:
            groups.merge(index, first_with.setdefault(key, index))
    for one, other in _look_alikes(thumbnails):
        groups.merge(one, other)
    return [groups[index] for index in range(len(thumbnails))]


def _look_alikes(thumbnails: list[str]) -> set[tuple[int, int]]:
    pixels = np.frombuffer(b"".join(map(base64.b64decode, thumbnails)), np.uint8)
    pictures = pixels.reshape(-1, SIDE, SIDE).astype(np.float32)
    # Photos of one scene or surface share their lighting; only copies share their detail too.
    shading, detail = _unit(pictures), _unit(np.diff(np.diff(pictures, axis=1), axis=2))

    # Random hyperplanes rarely separate two vectors that point nearly the same way.
    planes = np.random.default_rng(0).standard_normal((detail.shape[1], BANDS * BAND_BITS))
    bits = (detail @ planes.astype(np.float32) > 0).reshape(-1, BANDS, BAND_BITS)
    buckets: dict[tuple[int, int], list[int]] = defaultdict(list)
    pairs: set[tuple[int, int]] = set()
    for index, codes in enumerate((bits @ (1 << np.arange(BAND_BITS))).tolist()):
        near: set[int] = set()
        for bucket in (buckets[band, code] for band, code in enumerate(codes)):
            near.update(bucket[-BUCKET_LIMIT:])
            bucket.append(index)
        others = np.fromiter(near, int)
        alike = shading[others] @ shading[index] > MIN_CORRELATION
        alike &= detail[others] @ detail[index] > DETAIL_CORRELATION
        pairs.update((index, other) for other in others[alike][:4].tolist())
    return pairs


def _unit(pictures: np.ndarray) -> np.ndarray:
    vectors = pictures.reshape(len(pictures), -1)
    vectors = vectors - vectors.mean(1, keepdims=True)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-3)
