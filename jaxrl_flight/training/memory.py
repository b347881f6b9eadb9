"""Refuse a run whose state cannot fit, before anything is compiled or allocated."""

import jax
import psutil

from envs_jax import InputError
from jaxrl_flight.training.loop import Loop
from jaxrl_flight.types import Hyper, PyTree


def check_fits(loop: Loop, hyper: Hyper, num_seeds: int) -> None:
    key = jax.eval_shape(jax.random.key, 0)
    learner = jax.eval_shape(loop.learner.init, key, hyper)
    collector = jax.eval_shape(loop.collector.init, key)
    needed, available = num_seeds * size_in_bytes((learner, collector)), available_bytes()
    if needed > available:
        raise InputError(
            f"the run needs {needed:,} bytes of memory and {available:,} are available. "
            f"The replay takes {num_seeds * size_in_bytes(learner.replay):,} bytes, for "
            f"{loop.learner.plan.replay_capacity:,} transitions and num_seeds = {num_seeds}. "
            "Lower agent.replay_capacity, num_envs or num_seeds"
        )


def size_in_bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def available_bytes() -> int:
    """Free memory of the device that will hold the state. A CPU reports none of its own."""
    stats = jax.local_devices()[0].memory_stats()
    if stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    return psutil.virtual_memory().available
