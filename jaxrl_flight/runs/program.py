"""The loop and its evaluation, compiled for all of a run's seeds at once."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_flight.config import Config
from jaxrl_flight.evaluation.rollouts import ClosedLoop
from jaxrl_flight.training.keys import Stream, stream_key
from jaxrl_flight.training.loop import SEED_AXES, Loop, TrainState, default_hyper
from jaxrl_flight.training.memory import check_fits
from jaxrl_flight.types import Hyper, Metrics


class Program:
    """Seeds, budget and traced settings are arguments, so changing them compiles nothing new.

    Building one checks that the run fits in memory, and compiles nothing.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.loop = Loop.from_config(config)
        self._hyper = default_hyper(config)
        check_fits(self.loop, self._hyper, config.run.num_seeds)
        self.seeds = config.run.seed + np.arange(config.run.num_seeds, dtype=np.uint32)
        self._init = jax.jit(jax.vmap(self._init_one, (0, None), SEED_AXES))
        self._advance = jax.jit(
            jax.vmap(self.loop.advance, (SEED_AXES, None, None), SEED_AXES), donate_argnums=0
        )
        self._measure = jax.jit(jax.vmap(self._measure_one, (SEED_AXES,)))

    @property
    def device_name(self) -> str:
        return jax.local_devices()[0].device_kind

    def initial_state(self) -> TrainState:
        # Placed as a restored state is, so that both use the same compiled loop.
        return jax.device_put(self._init(self.seeds, self._hyper), jax.local_devices()[0])

    def state_shapes(self) -> TrainState:
        return self._init.eval_shape(self.seeds, self._hyper)

    def advance(self, state: TrainState, until: int) -> TrainState:
        """Consumes `state`, whose memory the result reuses."""
        return self._advance(state, np.int32(until), self._hyper)

    def measure(self, state: TrainState) -> dict[str, np.ndarray]:
        """For each seed: its deterministic score, and the means of its tally."""
        return jax.device_get(self._measure(state))

    def _init_one(self, seed: jax.Array, hyper: Hyper) -> TrainState:
        return self.loop.init(jax.random.key(seed), hyper)

    def _measure_one(self, state: TrainState) -> Metrics:
        collector = self.loop.collector
        closed_loop = ClosedLoop(
            collector.env, collector.params, self.loop.controller, self.loop.policy_params(state)
        )
        key = stream_key(state.key, Stream.EVALUATION)
        episodes = jax.vmap(closed_loop.score)(jax.random.split(key, self.config.run.eval_episodes))
        return state.tally.means() | {
            "eval_return": jnp.mean(episodes.total_reward),
            "eval_termination_rate": jnp.mean(episodes.terminated),
        }
