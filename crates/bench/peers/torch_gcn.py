"""A graph convolutional network (Kipf and Welling, 2017) in PyTorch, on a sparse matrix."""

import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import graph
from workloads import Workload

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")

# A sparse matrix in CSR form, times a dense one.
Product = Callable[[Tensor, Tensor], Tensor]


def by_bags(matrix: Tensor, h: Tensor) -> Tensor:
    """The same product by the kernel for embeddings, with one bag for each row."""
    return F.embedding_bag(
        matrix.col_indices(),
        h.detach(),  # Or else it prepares for a backward of its own.
        matrix.crow_indices(),
        mode="sum",
        per_sample_weights=matrix.values(),
        include_last_offset=True,
    )


class _Propagate(torch.autograd.Function):
    """PyTorch's own backward would transpose the matrix again in every step."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, net: "Gcn") -> Tensor:
        ctx.net = net
        return net.product(net.matrix, h)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.net.product(ctx.net.transposed, gradient), None


class Gcn(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(graph.WIDTHS))
        nodes = workload.input_shape[0]
        self.matrix, self.transposed = (
            torch.sparse_csr_tensor(
                *map(torch.from_numpy, parts), size=(nodes, nodes), check_invariants=True
            ).to(workload.setup.device)
            for parts in graph.matrices(nodes)
        )
        self.product: Product = torch.sparse.mm

    def forward(self, h: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            h = _Propagate.apply(layer(h.relu_() if index else h), self)  # type: ignore[no-untyped-call]
        return h
