"""A whole run as one pure function."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from envs_jax.settings import look_up
from jaxrl_flight.config import Config
from jaxrl_flight.policy.controller import Policy
from jaxrl_flight.training.loop import Loop, TrainState, default_hyper
from jaxrl_flight.training.memory import check_fits
from jaxrl_flight.types import Hyper, Metrics

MAX_METRIC_ROWS = 100


class Train:
    """`state, metrics = train(key, hyper=train.hyper)`. See `make_train`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.loop = Loop.from_config(config)
        self.hyper = default_hyper(config)
        check_fits(self.loop, self.hyper, num_seeds=1)

    def __call__(self, key: jax.Array, hyper: Hyper | None = None) -> tuple[TrainState, Metrics]:
        settings = dict(self.hyper)
        for name, value in (hyper or {}).items():
            settings[name] = jnp.asarray(value, look_up("traced setting", name, self.hyper).dtype)

        def stretch(state: TrainState, until: jax.Array) -> tuple[TrainState, Metrics]:
            state = self.loop.advance(state, until, settings)
            metrics = state.tally.means() | {"diverged": state.diverged_at > 0}
            return state._replace(tally=state.tally.cleared()), metrics

        plan = self.config.plan
        rows = min(MAX_METRIC_ROWS, plan.total_iterations)
        ends = [plan.total_iterations * row // rows for row in range(1, rows + 1)]
        state, metrics = jax.lax.scan(stretch, self.loop.init(key, settings), jnp.array(ends))
        return state, metrics | {
            # Floats, because steps pass 2^31 within a minute on a GPU.
            "env_steps": jnp.array([float(plan.env_steps(end)) for end in ends]),
            "updates": jnp.array([plan.updates(end) for end in ends]),
        }

    def policy(self, state: TrainState) -> Policy:
        """The deterministic policy in one seed's state."""
        return Policy(self.loop.controller, self.loop.policy_params(state))


def make_train(config: Config | Mapping[str, Any]) -> Train:
    """Build a pure function that trains one agent: rollout, replay and updates in one scan.

    `train(key)` returns the last state, and metrics with at most 100 rows spread over the run.
    It makes no host callback, so it can be jitted, and mapped over keys and over the traced
    settings in `train.hyper`. The key stands for the seed: `jax.random.key(0)` trains the agent
    of `--seed 0`.

    Args:
        config: A `Config`, or a mapping shaped like the config file.

    Example:
        >>> train = make_train(Config(agent="dsac", num_envs=4096))
        >>> state, metrics = jax.jit(train)(jax.random.key(0))
        >>> sweep = jax.vmap(lambda rate: train(jax.random.key(0), {"learning_rate": rate}))

    Raises:
        InputError: A setting cannot be used, or the state would not fit in memory.
    """
    return Train(config if isinstance(config, Config) else Config(**config))
