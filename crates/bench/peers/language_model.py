"""Times transformers and peft on one thread, as the example `speed` of gradwright-models does ours.

    python language_model.py lora
    python language_model.py decode

Each setting runs in a process of its own, with the matrix products in MKL and then in oneDNN. The
last line is JSON for the faster one.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

RANK = 8
PROMPT_TOKENS = 16
LIBRARIES = ("mkl", "onednn")


def made_up_tokens(count: int, vocab: int) -> list[int]:
    return [(at * 7919 + 13) % vocab for at in range(count)]


def median(repeats: int, run: Callable[[], float]) -> float:
    """Of what `run` returns, after a first call."""
    return statistics.median([run() for _ in range(repeats + 1)][1:])


def peak_mib() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) // 1024


def use_onednn() -> None:
    """Sends every linear layer to oneDNN, which PyTorch does not do for f32 by itself."""
    import torch

    def product(x: Any, weight: Any, bias: Any = None) -> Any:
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any, weight: Any, bias: Any) -> Any:
            ctx.save_for_backward(x if weight.requires_grad else None, weight)
            return product(x, weight, bias)

        @staticmethod
        def backward(ctx: Any, grad: Any) -> tuple[Any, Any, Any]:
            (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
            rows = grad.flatten(0, -2)
            return (
                product(grad, weight.t()) if needs[0] else None,
                rows.t() @ x.flatten(0, -2) if needs[1] else None,
                rows.sum(0) if needs[2] else None,
            )

    def linear(x: Any, weight: Any, bias: Any = None) -> Any:
        return (
            Linear.apply(x, weight, bias) if torch.is_grad_enabled() else product(x, weight, bias)
        )

    functional: Any = torch.nn.functional
    functional.linear = linear


def lora(model: Any, count: int, repeats: int) -> dict[str, Any]:
    import peft
    import torch

    config = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
    # Evaluation mode only turns dropout off.
    model = peft.get_peft_model(model, config).eval()
    training = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(training, 2e-4, fused=True)
    ids = torch.tensor([made_up_tokens(count + 1, model.config.vocab_size)])
    losses: list[float] = []

    def step() -> float:
        started = time.perf_counter()
        logits = model(input_ids=ids[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits[0], ids[0, 1:])
        del logits
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        return time.perf_counter() - started

    seconds = median(repeats, step)
    return {"seconds": seconds, "tokens_per_second": count / seconds, "first_loss": losses[0]}


def decode(model: Any, count: int, repeats: int) -> dict[str, Any]:
    import torch

    prompt = torch.tensor([made_up_tokens(PROMPT_TOKENS, model.config.vocab_size)])
    ids: list[int] = []

    def run() -> float:
        output = model(input_ids=prompt, use_cache=True, logits_to_keep=1)
        ids[:] = [int(output.logits[0, -1].argmax())]
        started = time.perf_counter()
        while len(ids) < count:
            cache = output.past_key_values
            output = model(input_ids=torch.tensor([ids[-1:]]), past_key_values=cache)
            ids.append(int(output.logits[0, -1].argmax()))
        return (count - 1) / (time.perf_counter() - started)

    with torch.inference_mode():
        return {"tokens_per_second": median(repeats, run), "last_ids": ids[-4:]}


def measure(options: argparse.Namespace) -> dict[str, Any]:
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(1)
    if options.library == "onednn":
        use_onednn()
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    if options.task == "lora":
        result = lora(model, options.tokens or 1024, options.repeats)
    else:
        result = decode(model, options.tokens or 64, options.repeats)
    return {"library": options.library, **result, "peak_mib": peak_mib()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["lora", "decode"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, help="in a step, or to decode [1024, or 64]")
    parser.add_argument("--repeats", type=int, default=3, help="timed, after one that is not")
    parser.add_argument("--library", choices=LIBRARIES, help="only this one")
    options = parser.parse_args()
    if options.library:
        print(json.dumps(measure(options)))
        return
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    results = []
    for library in LIBRARIES:
        command = [sys.executable, *sys.argv, "--library", library]
        line = subprocess.check_output(command, env=environment, text=True).splitlines()[-1]
        print(line, file=sys.stderr)
        results.append(json.loads(line))
    print(json.dumps(max(results, key=lambda result: result["tokens_per_second"])))


if __name__ == "__main__":
    main()
