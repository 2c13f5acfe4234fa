from functools import partial

import numpy as np
import pytest
import torch
from segmentation_models_pytorch.losses import DiceLoss
from torch.nn import functional as F

from braidseg.models import BiSeNetV2, Output
from braidseg.training.losses import SegmentationLoss, class_weights, shrink_target
from braidseg.training.optimisers import OPTIMISERS, build_optimiser
from braidseg.training.schedules import build_scheduler, poly, share_at


def optimiser_for(network, name):
    return build_optimiser(
        partial(OPTIMISERS[name], lr=0.01, weight_decay=0),
        network,
        None,
        network.classifiers,
        1,
        None,
    )


@pytest.fixture
def batch():
    torch.manual_seed(0)
    target = torch.randint(3, (2, 16, 16))
    target[:, :3] = 255
    return torch.randn(2, 3, 16, 16), target


@pytest.mark.parametrize("options", [{}, {"dice": 1}, {"hard_threshold": 0.7}, {"stride": 2}])
def test_an_ignored_target_gives_no_loss(options):
    logits = torch.randn(2, 3, 4, 4, requires_grad=True)
    target = torch.full((2, 16, 16), 255, dtype=torch.uint8)
    loss = SegmentationLoss(torch.ones(3), **options)(Output(logits, (logits,)), target)["loss"]
    loss.backward()
    assert loss == 0 and not logits.grad.any()


def test_cross_entropy_and_boosters_match_torch(batch):
    logits, target = batch
    weights, coarse = torch.tensor([1.0, 2, 5]), torch.randn(2, 3, 4, 4)
    expected = sum(
        F.cross_entropy(
            F.interpolate(x, (16, 16), mode="bilinear"), target, weights, ignore_index=255
        )
        for x in (logits, coarse)
    )
    torch.testing.assert_close(
        SegmentationLoss(weights)(Output(logits, (coarse,)), target)["loss"], expected
    )


def test_dice_matches_another_implementation(batch):
    logits, target = batch
    with_dice, without = (
        SegmentationLoss(torch.ones(3), dice=d)(Output(logits), target)["loss"] for d in (1, 0)
    )
    torch.testing.assert_close(
        with_dice - without, DiceLoss("multiclass", ignore_index=255)(logits, target)
    )


@pytest.mark.parametrize("threshold", [0.7, 1e-6])
def test_mining_keeps_hard_pixels_and_at_least_a_sixteenth(batch, threshold):
    logits, target = batch
    losses = F.cross_entropy(logits, target, ignore_index=255, reduction="none")[target != 255]
    count = max(int((losses > -np.log(threshold)).sum()), len(losses) // 16)
    mined = SegmentationLoss(torch.ones(3), hard_threshold=threshold)(Output(logits), target)[
        "loss"
    ]
    torch.testing.assert_close(mined, losses.topk(count).values.mean())


def test_shrunken_targets_are_centred_on_average():
    columns = torch.arange(8).expand(1, 8, 8)
    both = sum(shrink_target(columns, 4, 4, tie)[0, 0] for tie in (0, 1))
    assert (both / 2).tolist() == [0.5, 2.5, 4.5, 6.5]


def test_class_weights_and_schedule():
    assert class_weights(np.array([400, 100, 25, 0]), 0.5).tolist() == [0.5, 1, 2, 10]
    assert [share_at(step, 110, 10, poly) for step in (0, 9, 10, 60)] == [0.1, 1, 1, 0.5**0.9]


def test_the_cosine_schedule_is_torchs():
    ours, theirs = (torch.optim.SGD([torch.zeros(1)], lr=1) for _ in range(2))
    schedulers = (
        build_scheduler(ours, 20, "cosine", 0),
        torch.optim.lr_scheduler.CosineAnnealingLR(theirs, 20),
    )
    for _ in range(20):
        for scheduler in schedulers:
            scheduler.optimizer.step()
            scheduler.step()
        assert schedulers[0].get_last_lr() == pytest.approx(schedulers[1].get_last_lr())


def test_the_focal_loss_is_lins(batch):
    logits, target = batch
    losses = F.cross_entropy(logits, target, ignore_index=255, reduction="none")[target != 255]
    expected = ((1 - (-losses).exp()) ** 2 * losses).mean()
    torch.testing.assert_close(
        SegmentationLoss(torch.ones(3), focal=2)(Output(logits), target)["loss"], expected
    )


def test_muon_leaves_the_first_and_last_layers_to_adamw():
    network = BiSeNetV2(19, aafm=True)
    optimiser = optimiser_for(network, "muon")
    for parameter in network.parameters():
        parameter.grad = torch.randn_like(parameter)
    head = network.head[0][0].weight
    before = head.detach().clone()
    optimiser.step()
    uses_muon = {
        name: "exp_avg" not in optimiser.state[p] for name, p in network.named_parameters()
    }
    assert uses_muon["detail.0.1.0.weight"] and uses_muon["head.0.0.weight"]
    for name in ("detail.0.0.0", "head.2", "boosters.0.2", "fusion.low_offsets"):
        assert not uses_muon[f"{name}.weight"]
    assert (head - before).square().mean().sqrt().item() == pytest.approx(0.2 * 0.01, rel=0.25)


@pytest.mark.parametrize(("name", "share"), [("muon", 0.02), ("adam", 1)])
def test_only_muon_slows_the_offset_fields(name, share):
    network = BiSeNetV2(2, aafm=True, head_width=8)
    optimiser = optimiser_for(network, name)
    offsets, classifier = network.fusion.low_offsets.bias, network.head[2].bias
    before = classifier.detach().clone()
    offsets.grad, classifier.grad = torch.ones(2), torch.ones(2)
    optimiser.step()
    moved = (offsets[0] / (classifier - before)[0]).item()
    assert moved == pytest.approx(share, rel=0.01)
