"""Stores each workload's weights, batch and first losses in PyTorch, for gradwright to replay."""

import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor

from peers import PEERS, build_step
from torch_setup import LOSSES, make_batch, make_model, make_optimizer
from workloads import WORKLOADS, Workload

_STEPS = 4


def two_rank_losses(workload: Workload) -> list[float]:
    """Rank 0's losses when two ranks average their gradients."""
    model = make_model(workload)
    optimizer = make_optimizer(workload, model)
    batches = [make_batch(workload, seed) for seed in range(2)]
    losses = []
    for _ in range(_STEPS):
        optimizer.zero_grad()
        each = [LOSSES[workload.loss](model(inputs), targets) for inputs, targets in batches]
        torch.autograd.backward(torch.stack(each).mean())
        optimizer.step()
        losses.append(float(each[0].detach()))
    return losses


def first_losses(name: str) -> list[float]:
    if name == "ddp-mlp":
        return two_rank_losses(WORKLOADS[name])
    peer = next(peer for peer in ("torch-eager", "torch-loop", "torch-vmap") if name in PEERS[peer])
    step = build_step(peer, name)
    return [float(step()) for _ in range(_STEPS)]


def main() -> None:
    folder, *names = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names:
        workload = WORKLOADS[name]
        tensors: dict[str, Tensor] = {"losses": torch.from_numpy(np.array(first_losses(name)))}
        for position, parameter in enumerate(make_model(workload).parameters()):
            tensors[f"param.{position}"] = parameter.detach()
        for rank in range(2):
            tensors[f"inputs.{rank}"], tensors[f"targets.{rank}"] = make_batch(workload, rank)
        packed = {
            key: tensor.flatten().clone().view(tensor.shape) for key, tensor in tensors.items()
        }
        save_file(packed, Path(folder, f"{name}.safetensors"))


if __name__ == "__main__":
    main()
