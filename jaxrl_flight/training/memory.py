"""Refuse a run whose state cannot fit, before anything is compiled or allocated."""

import jax
import psutil

from envs_jax import InputError
from jaxrl_flight.config import Config
from jaxrl_flight.training.learner import LearnerState
from jaxrl_flight.types import PyTree


def check_fits(shapes: LearnerState, config: Config) -> None:
    """`shapes` has all the run's seeds."""
    needed, available = size_in_bytes(shapes), available_bytes()
    if needed > available:
        raise InputError(
            f"the run needs {needed:,} bytes of memory and {available:,} are available. "
            f"The replay takes {size_in_bytes(shapes.replay):,} bytes, for "
            f"{config.plan.replay_capacity:,} transitions and num_seeds = {config.run.num_seeds}. "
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
