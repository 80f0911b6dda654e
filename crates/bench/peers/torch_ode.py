"""Cubic oscillators in PyTorch, differentiated through their solver."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from workloads import ODE_STEP_SIZE, ODE_STEPS


def _rk4(x: Tensor, v: Tensor, k: Tensor, c: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    def acceleration(x: Tensor, v: Tensor) -> Tensor:
        return -(k * x + c * v + b * x * x * x)

    dt = ODE_STEP_SIZE
    a1 = acceleration(x, v)
    v2 = v.add(a1, alpha=dt / 2)
    a2 = acceleration(x.add(v, alpha=dt / 2), v2)
    v3 = v.add(a2, alpha=dt / 2)
    a3 = acceleration(x.add(v2, alpha=dt / 2), v3)
    v4 = v.add(a3, alpha=dt)
    a4 = acceleration(x.add(v3, alpha=dt), v4)
    return (
        x.add(v.add(v2 + v3, alpha=2) + v4, alpha=dt / 6),
        v.add(a1.add(a2 + a3, alpha=2) + a4, alpha=dt / 6),
    )


class Oscillators(nn.Module):
    """Maps the positions and velocities [2, count] to those at the end."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.stiffness = nn.Parameter(torch.ones(count))
        self.damping = nn.Parameter(torch.ones(count))
        self.cubic = nn.Parameter(torch.ones(count))
        self.advance: Callable[..., tuple[Tensor, Tensor]] = _rk4

    def forward(self, start: Tensor) -> Tensor:
        x, v = start
        for _ in range(ODE_STEPS):
            x, v = self.advance(x, v, self.stiffness, self.damping, self.cubic)
        return torch.stack([x, v])
