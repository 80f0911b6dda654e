"""PyTorch's card: choosing it, waiting for it, and its memory."""

import sys

import torch

from workloads import Setup


class Card:
    def __init__(self, setup: Setup) -> None:
        if not torch.cuda.is_available() or setup.card_number >= torch.cuda.device_count():
            sys.exit(f"error: PyTorch {torch.__version__} sees no card {setup.device}")
        torch.cuda.set_device(setup.card_number)
        self.name: str = torch.cuda.get_device_name()

    def wait(self) -> None:
        torch.cuda.synchronize()

    def forget_memory(self) -> None:
        """Leaves out what earlier workloads, the compiler and cuDNN's trials took."""
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

    def peak_mib(self) -> float:
        return round(torch.cuda.max_memory_allocated() / 2**20, 1)

    def held_mib(self) -> float:
        return round(torch.cuda.max_memory_reserved() / 2**20, 1)
