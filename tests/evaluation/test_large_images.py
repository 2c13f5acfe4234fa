import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from support import REPOSITORY

from braidseg import scaling
from braidseg.evaluation import scores
from braidseg.evaluation.objects import BINS, ObjectScores

MASKS = arrays(np.uint8, (23, 29), elements=st.sampled_from([0, 1, 2, 255]))
STRIP_PIXELS = st.sampled_from([1, 70, 10**6])


def counted(truth, prediction, strip_pixels):
    metrics = scores.Confusion(3), scores.BoundaryIoU(3, 0.05), ObjectScores(3)
    with mock.patch.object(scaling, "BAND_PIXELS", strip_pixels):
        for metric in metrics:
            metric.add(truth, prediction)
    return metrics[0].counts, metrics[1].sums, metrics[2].sums


def objects_in(region):
    """Each object's pixels, and its bin by each measure."""
    owners, count = ndimage.label(region, np.ones((3, 3)))
    for pixels in (owners == owner for owner in range(1, count + 1)):
        covariance = np.cov(np.nonzero(pixels), bias=True) + np.eye(2) / 12
        short, long = np.linalg.eigvalsh(covariance)
        measures = zip((pixels.mean(), np.sqrt(long / short)), BINS.values(), strict=True)
        # Rounding decides for a bar whose sides are exactly in the ratio of a bin's edge.
        yield pixels, [np.digitize([m - 1e-9, m + 1e-9], edges) for m, (_, edges) in measures]


@given(MASKS, MASKS, STRIP_PIXELS)
def test_scores_do_not_depend_on_the_strips(truth, prediction, strip_pixels):
    whole = counted(truth, prediction, truth.size)
    np.testing.assert_equal(counted(truth, prediction, strip_pixels), whole)


@given(MASKS, MASKS, STRIP_PIXELS)
def test_object_scores_follow_their_definition(truth, prediction, strip_pixels):
    least, most = np.zeros((2, len(BINS), 3, 3, 3), int)
    for class_id in range(3):
        true, predicted = truth == class_id, (prediction == class_id) & (truth != 255)
        for kind, (region, part) in enumerate(
            [(true, predicted), (true, true), (predicted, ~true)]
        ):
            for pixels, bins in objects_in(region):
                for measure, (low, high) in enumerate(bins):
                    count = (pixels & part).sum()
                    least[measure, kind, low, class_id] += count * (low == high)
                    most[measure, kind, low : high + 1, class_id] += count
    sums = counted(truth, prediction, strip_pixels)[2]
    assert (least <= sums).all() and (sums <= most).all()


@pytest.mark.slow
def test_a_100_megapixel_val_photo_fits_in_memory(tmp_path):
    if not Path("/proc/self/status").exists():
        pytest.skip("reads Linux's count of peak memory")
    benchmark = runpy.run_path(REPOSITORY / "benchmarks/large_images.py")
    for name, words in benchmark["commands"](tmp_path, 100):
        _, gigabytes = benchmark["measure"](words, tmp_path / "cache")
        assert gigabytes < 2.5, name
