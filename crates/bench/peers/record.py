"""Stores each workload's weights, batch and first losses in PyTorch, for gradwright to replay."""

import argparse
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor

import graph
from peers import PEERS, build_step
from torch_setup import LOSSES, make_batch, make_model, make_optimizer
from workloads import WORKLOADS, Setup, Workload, set_up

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


def first_losses(name: str, setup: Setup) -> list[float]:
    if name == "ddp-mlp":
        return two_rank_losses(set_up(name, setup))
    peer = next(peer for peer in ("torch-eager", "torch-loop", "torch-vmap") if name in PEERS[peer])
    step = build_step(peer, name, setup)
    return [float(step()) for _ in range(_STEPS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--small", action="store_true", help="the CUDA emulator's sizes")
    args = parser.parse_args()
    setup = Setup(small=args.small)
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.workloads:
        workload = set_up(name, setup)
        losses = np.array(first_losses(name, setup))
        tensors: dict[str, Tensor] = {"losses": torch.from_numpy(losses)}
        for position, parameter in enumerate(make_model(workload).parameters()):
            tensors[f"param.{position}"] = parameter.detach()
        for rank in range(2):
            tensors[f"inputs.{rank}"], tensors[f"targets.{rank}"] = make_batch(workload, rank)
        if workload.model == "gcn":
            tensors["edges"] = torch.from_numpy(graph.edges(workload.input_shape[0]))
        packed = {
            key: tensor.flatten().clone().view(tensor.shape) for key, tensor in tensors.items()
        }
        save_file(packed, args.folder / f"{name}.safetensors")


if __name__ == "__main__":
    main()
