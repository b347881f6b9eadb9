"""What several test files share."""

import json
import os
import re
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxrl_flight.config.layers import overlay

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT.parent / "shared" / "reference"

# 8 steps an iteration: 4 iterations of warm-up, an evaluation every 5, a save every 10.
TINY = {
    "num_envs": 4,
    "total_steps": 160,
    "eval_every": 40,
    "save_every": 80,
    "eval_episodes": 4,
    "agent": {
        "actor_layers": [8],
        "critic_layers": [8],
        "batch_size": 8,
        "updates_per_step": 2,
        "warmup_steps": 32,
        "action_hold": 2,
        "replay_capacity": 28,
    },
    "env": {"number_time_steps": 12, "start_range_s": [0, 0.1]},
}


def tiny(**changes):
    """The settings of a run that takes no time, shaped like the config file."""
    return overlay(TINY, changes)


def tiny_on(env, name="sac", **changes):
    """As `tiny`, for another environment, with no action held."""
    settings = tiny(agent={"name": name, "action_hold": 1}) | {"env": env}
    return overlay(settings, changes)


def quickly(**variables):
    """The environment for a command that compiles for far longer than it runs."""
    return os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"} | variables


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def documented_agents():
    """The module that docs/extending.md has the reader write."""
    blocks = code_blocks("extending.md", "python")
    return "\n\n".join(block for block in blocks if block.startswith("# my_agents.py"))


def recordings(name):
    path = REFERENCE / name
    if not path.exists():
        pytest.skip(f"the recordings {name} are not part of the project, and are not beside it")
    return json.loads(path.read_text())


def leaves(tree):
    def plain(leaf):
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf)

    return [plain(leaf) for leaf in jax.tree.leaves(tree)]


def identical(first, second):
    """Whether two trees are the same bit for bit."""
    pairs = zip(leaves(first), leaves(second), strict=True)
    return all(one.tobytes() == other.tobytes() for one, other in pairs)
