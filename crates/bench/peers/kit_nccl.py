"""The GPU kit's check of NCCL, with one rank on each card."""

import math
from collections.abc import Mapping

from kit_process import Result, run_series


def check(program: str, small: bool, environment: Mapping[str, str], deadline: float) -> Result:
    command = [program, *(["--small"] if small else [])]
    return run_series(lambda _: command, environment, ["NCCL"], math.inf, deadline)["NCCL"]


def line(result: Result) -> str:
    if isinstance(result, str):
        return f"NCCL: {result}"
    cards, size, ms = result["cards"], result["all_reduce_bytes"], result["all_reduce_ms"]
    shared = "So did two ranks on one card, through host memory."
    if cards == 1:
        return f"NCCL: one rank passed, since there is one card. {shared}"
    # What each card must send, by the best algorithm.
    rate = 2 * (cards - 1) / cards * size / ms / 1e6
    timed = f"An all-reduce of {size / 2**20:.3g} MiB took {ms:.3f} ms: {rate:.3g} GB/s for a card."
    return f"NCCL: {cards} ranks on {cards} cards passed. {shared} {timed}"
