"""Tuned defaults for pairs of agent and environment, shaped like the config file."""

from typing import Any

TUNED: dict[tuple[str, str], dict[str, Any]] = {
    ("dsac", "b747"): {
        "num_envs": 4096,
        "env": {"dt": 0.02},
        "agent": {
            "action_hold": 4,
            "gamma": 0.9,
            "learning_rate": 3e-3,
            "odd_policy": True,
            "actor_layers": (32, 32),
            "alpha": 0.05,
            "target_entropy_scale": 2.0,
            "decay_updates": 24_000,
        },
    },
}
