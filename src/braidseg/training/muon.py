"""Muon (Jordan et al., 2024), made cheap enough for a CPU."""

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
            others = []
            for parameter in (p for p in group["params"] if p.grad is not None):
                if group.get("use_fallback") or not _suits(parameter):
                    others.append(parameter)
                else:
                    self._orthogonal_step(parameter, group)
            if others:
                self._adamw_step(others, group)
        return loss

    def _orthogonal_step(self, parameter: Any, group: dict[str, Any]) -> None:
        state = self.state[parameter]
        if "momentum_buffer" not in state:
            state["momentum_buffer"] = torch.zeros_like(parameter)
        state["momentum_buffer"].lerp_(parameter.grad, 1 - group["momentum"])
        update = parameter.grad.lerp(state["momentum_buffer"], group["momentum"]).flatten(1)
        scale = ADAMW_SCALE * max(update.shape) ** 0.5
        parameter.mul_(1 - group["lr"] * group["weight_decay"])
        parameter.add_(_orthogonalised(update).reshape(parameter.shape), alpha=-group["lr"] * scale)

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
    short, long = sorted((len(parameter), parameter[0].numel())) if parameter.ndim > 1 else (0, 1)
    return long <= MOST_ELONGATED * short


def _orthogonalised(update: Tensor) -> Tensor:
    """Blocks of rows cost in proportion to the weights, where the whole costs their square."""
    from timm.optim.muon import zeropower_via_newtonschulz

    if update.shape[0] > update.shape[1]:
        return _orthogonalised(update.mT).mT
    rows, columns = update.shape
    blocks = update.reshape(-1, BLOCK if rows % BLOCK == 0 else rows, columns)
    # bfloat16 is five times slower where it is emulated.
    kind = torch.bfloat16 if has_bf16(update.device.type) else torch.float32
    result = zeropower_via_newtonschulz(blocks, NEWTON_SCHULZ_STEPS, _coefficients(), dtype=kind)
    return result.reshape(rows, columns)


def _coefficients() -> list[tuple[float, float, float]]:
    from timm.optim import muon

    return muon.resolve_ns_coefficients("quintic", muon._COEFFICIENTS)
