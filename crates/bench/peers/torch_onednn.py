"""Sends PyTorch's `f32` products through oneDNN, where by default they go to MKL.

The only switch for that is the permission to round operands to bf16. oneDNN takes it up only on
processors with AMX, and elsewhere runs its `f32` kernels. `obstacle` tests both on this processor.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch.nn import functional as F


@contextmanager
def products() -> Iterator[None]:
    matmul = torch.backends.mkldnn.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before


def is_on() -> bool:
    # The kit also runs under versions of PyTorch that lack this setting.
    matmul = getattr(torch.backends.mkldnn, "matmul", None)
    return matmul is not None and bool(matmul.fp32_precision == "bf16")


@contextmanager
def _logged(lines: list[str]) -> Iterator[None]:
    """Collects oneDNN's log, which its C code writes to the standard output."""
    sys.stdout.flush()
    with tempfile.TemporaryFile("w+") as log:
        output = os.dup(1)
        os.dup2(log.fileno(), 1)
        try:
            with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):  # type: ignore[no-untyped-call]
                yield
        finally:
            os.dup2(output, 1)
            os.close(output)
        log.seek(0)
        lines += log


@cache
def obstacle() -> str | None:
    """Why `products` does not give a linear layer `f32` products in oneDNN, if it does not."""
    x, weight, gradient = torch.randn(3, 256, 256).unbind()
    inputs = (x.requires_grad_(), weight.requires_grad_())
    log: list[str] = []
    with products(), _logged(log):
        y = F.linear(*inputs)
        found = torch.stack([y.detach(), *torch.autograd.grad(y, inputs, gradient)])
    if sum(",exec,cpu,matmul," in line for line in log) != len(found):
        return "PyTorch keeps its products in MKL on this processor"
    x, weight, gradient = (each.detach().double() for each in (x, weight, gradient))
    exact = torch.stack([x @ weight.T, gradient @ weight, gradient.T @ x])
    # The error is near 1e-7 in `f32`, and 1e-3 with operands in bf16.
    if (found - exact).norm() > 1e-5 * exact.norm():
        return "oneDNN would round the operands to bf16 on this processor"
    return None
