"""Defaults beyond those of the settings' classes, shaped like the config file."""

from typing import Any

TUNED: dict[tuple[str, str], dict[str, Any]] = {
    ("dsac", "b747"): {
        "num_envs": 4096,
        "env": {"dt": 0.02},
        "agent": {
            "action_hold": 4,
            "gamma": 0.9,
            "learning_rate": 3e-3,
            "decay_updates": 24_000,
            "odd_policy": True,
            "actor_layers": (32, 32),
            "alpha": 0.05,
            "target_entropy_scale": 2.0,
            # The environment scales both already.
            "normalise_observations": False,
            "normalise_rewards": False,
        },
    },
}

# Its steps are slow and its episodes long, so 256 of them would take far longer than training.
FOR_BRAX: dict[str, Any] = {"eval_episodes": 16}

# A real machine is one machine, and none of its transitions should drop out of the replay.
ON_HOST: dict[str, Any] = {"num_envs": 1, "agent": {"replay_capacity": 1_000_000}}

# A policy that has already learned needs no random warm-up.
WITH_DATA: dict[str, Any] = {
    "agent": {
        "offline_updates": 10_000,
        "data_share": 0.5,
        "cloning_weight": 0.4,
        "warmup_steps": 0,
    }
}

# These describe a run and not what it learned, so `init_from` does not hand them on.
NOT_INHERITED = ("updates_per_step", "replay_capacity", *WITH_DATA["agent"])
