"""Muon (Jordan et al., 2024), made cheap enough for a CPU."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from braidseg.inference.hardware import has_bf16

BLOCK = 128
MOST_ELONGATED = 128
NEWTON_SCHULZ_STEPS = 5
ADAMW_SCALE = 0.2  # gives an update the size of AdamW's, so that one rate serves both
BETAS, EPSILON = (0.9, 0.95), 1e-7


class Muon(torch.optim.Optimizer):
    """Orthogonalises each matrix's Nesterov momentum.

    Vectors, very long matrices and groups marked `use_fallback` get Nesterov's AdamW.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 0.006,
        weight_decay: float = 0.05,
        momentum: float = 0.9,
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:  # type: ignore[override]
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            matrices, others = list[Tensor](), list[Tensor]()
            for parameter in (p for p in group["params"] if p.grad is not None):
                is_matrix = not group.get("use_fallback") and _suits(parameter)
                (matrices if is_matrix else others).append(parameter)
            if matrices:
                self._orthogonal_step(matrices, group)
            if others:
                self._adamw_step(others, group)
        return loss

    def _orthogonal_step(self, parameters: list[Any], group: dict[str, Any]) -> None:
        for parameter in parameters:
            if "momentum_buffer" not in self.state[parameter]:
                self.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        momenta = [self.state[p]["momentum_buffer"] for p in parameters]
        gradients = [p.grad for p in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
        updates = torch._foreach_lerp(gradients, momenta, group["momentum"])
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        if parameters[0].is_cpu:
            for parameter, update in zip(parameters, updates, strict=True):
                (direction,) = _orthogonalised([update])
                parameter.add_(direction, alpha=-group["lr"] * _scale(update))
        else:
            torch._foreach_add_(parameters, _directions([*updates]), alpha=-group["lr"])

    def _adamw_step(self, parameters: list[Any], group: dict[str, Any]) -> None:
        from timm.optim.nadamw import nadamw

        for parameter in parameters:
            if "step" not in self.state[parameter]:
                zeros = {key: torch.zeros_like(parameter) for key in ("exp_avg", "exp_avg_sq")}
                self.state[parameter] |= zeros | {"step": torch.tensor(0.0)}
        means, squares, steps = (
            [self.state[p][key] for p in parameters] for key in ("exp_avg", "exp_avg_sq", "step")
        )
        nadamw(
            *(parameters, [p.grad for p in parameters], means, squares, steps),
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=EPSILON,
            caution=False,
            maximize=False,
            max_lr=None,
        )


def _suits(parameter: Tensor) -> bool:
    short, long = _sides(parameter) if parameter.ndim > 1 else (0, 1)
    return long <= MOST_ELONGATED * short


def _sides(matrix: Tensor) -> list[int]:
    return sorted((matrix.shape[0], matrix.numel() // matrix.shape[0]))


def _block_rows(rows: int) -> int:
    return BLOCK if rows % BLOCK == 0 else rows


def _scale(update: Tensor) -> float:
    return ADAMW_SCALE * _sides(update)[1] ** 0.5


def _directions(updates: list[Tensor]) -> list[Tensor]:
    """For a GPU, where a kernel takes as long for many matrices as for one."""
    alike: dict[tuple[int, int], list[Tensor]] = defaultdict(list)
    for update in updates:
        short, long = _sides(update)
        alike[(_block_rows(short) - 1) // BLOCK, (long - 1) // (4 * BLOCK)].append(update)
    directions = {
        update: torch.empty_like(update).copy_(direction)
        for members in alike.values()
        for update, direction in zip(members, _orthogonalised(members), strict=True)
    }
    torch._foreach_mul_([*directions.values()], [*map(_scale, directions)])
    return [directions[update] for update in updates]


def _orthogonalised(updates: list[Tensor]) -> list[Tensor]:
    """Blocks of rows cost in proportion to the weights, where the whole costs their square.

    Padding with zeros, which gives the blocks one shape, does not change the result.
    """
    from timm.optim.muon import zeropower_via_newtonschulz

    matrices = [update.flatten(1) for update in updates]
    wide = [m.mT if m.shape[0] > m.shape[1] else m for m in matrices]
    blocks = [m.reshape(-1, _block_rows(len(m)), m.shape[1]) for m in wide]
    counts, *sides = zip(*(block.shape for block in blocks), strict=True)
    # bfloat16 is five times slower where it is emulated.
    kind = torch.bfloat16 if has_bf16(updates[0].device.type) else torch.float32
    stack = updates[0].new_zeros(sum(counts), *map(max, sides), dtype=kind)
    for part, block in zip(stack.split(counts), blocks, strict=True):
        part[:, : block.shape[1], : block.shape[2]] = block
    stack = zeropower_via_newtonschulz(stack, NEWTON_SCHULZ_STEPS, _coefficients(), dtype=kind)
    results = []
    for update, matrix, block, part in zip(
        updates, matrices, blocks, stack.split(counts), strict=True
    ):
        rows = part[:, : block.shape[1], : block.shape[2]].flatten(0, 1)
        results.append((rows if rows.shape == matrix.shape else rows.mT).reshape(update.shape))
    return results


def _coefficients() -> list[tuple[float, float, float]]:
    from timm.optim import muon

    return muon.resolve_ns_coefficients("quintic", muon._COEFFICIENTS)
