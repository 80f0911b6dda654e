"""Two ranks in JAX: two CPU devices of one process, which average their gradients."""

from functools import partial

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jax_optim import update
from jax_steps import State, initial_state, loss_of, repeated
from workloads import Step, Workload, make_batch

# This must come before JAX's first use, so the peer needs a process of its own.
jax.config.update("jax_num_cpu_devices", 2)  # type: ignore[no-untyped-call]


def data_parallel(workload: Workload) -> Step:
    """The step returns the loss of rank 0."""
    mesh = Mesh(jax.devices(), ("ranks",))
    whole, split = PartitionSpec(), PartitionSpec("ranks")  # type: ignore[no-untyped-call]
    batches = zip(*(make_batch(workload, rank) for rank in range(2)), strict=True)
    inputs, targets = jax.device_put([*map(np.concatenate, batches)], NamedSharding(mesh, split))

    def advance(state: State, inputs: Array, targets: Array) -> tuple[State, Array]:
        params, running, moments = state
        differentiate = jax.value_and_grad(partial(loss_of, workload), has_aux=True)
        (loss, running), grads = differentiate(params, running, inputs, targets)
        params, moments = update(workload, params, jax.lax.pmean(grads, "ranks"), moments)  # type: ignore[no-untyped-call]
        return (params, running, moments), loss

    # Unchecked, each rank's gradient stays its own, and the loss that comes out is the first's.
    on_each_rank = jax.shard_map(
        advance, mesh=mesh, in_specs=(whole, split, split), out_specs=whole, check_vma=False
    )
    state = jax.device_put(initial_state(workload, inputs), NamedSharding(mesh, whole))
    return repeated(on_each_rank, state, inputs, targets)
