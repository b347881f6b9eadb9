"""APG with a plain network, for any differentiable environment with continuous actions."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

from envs_jax import InputError
from envs_jax.adapters.conforming import Conforming
from envs_jax.adapters.gymnax_envs import explained
from envs_jax.aircraft.env import AircraftEnv
from envs_jax.prng import as_splitmix, standard_normal
from envs_jax.tracking.env import TrackingEnv
from jaxrl_flight.agents.apg.flight import FlightApg
from jaxrl_flight.agents.apg.guided import GuidedApg
from jaxrl_flight.agents.apg.rollouts import Rollouts, Simulator
from jaxrl_flight.agents.apg.spec import (
    MAX_DEFAULT_HORIZON,
    NOT_ON_AIRCRAFT,
    NOT_ON_PLANTS,
    ONLY_ON_PLANTS,
    ApgSettings,
)
from jaxrl_flight.agents.optimiser import Trainable, learning_rate_decay
from jaxrl_flight.compiling import jit_to_simulate
from jaxrl_flight.config.agents.base import check_untouched
from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.networks.mlp import Mlp
from jaxrl_flight.policy.normaliser import Moments, standardise
from jaxrl_flight.types import Batch, Context, Hyper, PyTree, Spaces, UpdateInfo

# Short memories, since the gradient's size changes by orders of magnitude in a few updates.
ADAM = optax.flatten(optax.adam(1.0, b1=0.8, b2=0.95))
PROBE_ROLLOUTS = 64
NEEDS_NO_GRADIENT = "Use an agent that needs none, such as --agent sac"


class ApgState(NamedTuple):
    """The policy's network with its optimiser, and the statistics of simulated observations."""

    network: Trainable
    observations: Moments


class ApgPolicy(NamedTuple):
    """A network's weights, and the statistics by which its inputs are standardised."""

    weights: PyTree
    observations: Moments


@dataclass(frozen=True, eq=False)
class Apg:
    """Trains a deterministic policy by backpropagating simulated returns through the dynamics."""

    settings: ApgSettings
    spaces: Spaces
    simulator: Simulator | None = None
    """None for an agent that only acts, as that of a loaded policy."""
    horizon: int = 0

    def for_environment(self, env: Any, params: PyTree, requirements: Requirements) -> Any:
        """Return the agent that trains on `env`. Raises `InputError` if that gives no gradient."""
        bare = env._env if isinstance(env, Conforming) else env
        if isinstance(bare, TrackingEnv) and bare.observation_filter:
            check_untouched(self.settings, NOT_ON_PLANTS, "for apg on a tracking plant")
            return GuidedApg(self.settings, self.spaces).for_environment(bare, params, requirements)
        if isinstance(bare, AircraftEnv):
            check_untouched(self.settings, NOT_ON_AIRCRAFT, "for apg on an aircraft")
            return FlightApg(self.settings, self.spaces).for_environment(bare, params, requirements)
        check_untouched(
            self.settings, ONLY_ON_PLANTS, "on an environment that is no tracking plant"
        )
        episode = int(params.max_steps_in_episode)
        horizon = min(self.settings.horizon or MAX_DEFAULT_HORIZON, episode)
        agent = replace(self, simulator=Simulator(env, params, self.spaces), horizon=horizon)
        agent._check_has_gradient()
        return agent

    def with_env_params(self, params: PyTree) -> Self:
        """Return the agent with other parameters of its environment, which may be traced."""
        assert self.simulator
        return replace(self, simulator=self.simulator._replace(params=params))

    def init(self, key: jax.Array, hyper: Hyper) -> tuple[ApgState, None]:
        """Return a new network, whose actions are near the middle of their range, and no carry."""
        size = self.spaces.observation_size
        weights = self._network.init(key, jnp.zeros(size, jnp.float32))
        return ApgState(Trainable.create(weights, ADAM), Moments.empty((size,))), None

    def act(
        self, state: ApgState, carry: None, observation: jax.Array, key: jax.Array, ctx: Context
    ) -> tuple[None, jax.Array, None]:
        """Act with the noise of the simulated rollouts. Nothing is learned from these steps."""
        noise = self._noise(key, observation.shape[:-1], ctx)
        return None, self._action(self.policy_params(state), observation, noise), None

    def update(
        self, state: ApgState, batch: Batch, key: jax.Array, ctx: Context
    ) -> tuple[ApgState, UpdateInfo]:
        """Simulate a rollout for each environment, and take one step up their mean return."""
        noise_key, env_key = jax.random.split(key)
        noise = self._noise(noise_key, (self.horizon, batch.observation.shape[1]), ctx)
        gradient, rollouts = self.gradient(self.policy_params(state), noise, env_key, ctx.hyper)
        norm = optax.tree.norm(gradient)
        # Finite derivatives can still overflow in their sum. That update has no direction.
        is_usable = jnp.isfinite(norm)
        scale = jnp.minimum(1, ctx.hyper["max_gradient_norm"] / norm)
        descent = jax.tree.map(lambda leaf: jnp.where(is_usable, -scale * leaf, 0), gradient)
        seen = rollouts.observation.reshape(-1, self.spaces.observation_size)
        state = ApgState(
            state.network.descend(descent, ctx.hyper["learning_rate"], ctx),
            state.observations.update(seen, rollouts.running.ravel()),
        )
        metrics = {
            "simulated_return": rollouts.reward.sum(axis=0).mean(),
            "simulated_steps": jnp.float32(rollouts.reward.size),
            "gradient_norm": jnp.where(is_usable, norm, 0),
            "overflow_rate": jnp.float32(~is_usable),
        }
        return state, UpdateInfo(metrics)

    def gradient(
        self, policy: ApgPolicy, noise: jax.Array, key: jax.Array, hyper: Hyper
    ) -> tuple[PyTree, Rollouts]:
        """Return the gradient by the weights of the mean discounted reward, and the rollouts.

        The mean is over all steps of `noise`, which is [time, rollout, action].
        """

        def mean_reward(weights: PyTree) -> tuple[jax.Array, Rollouts]:
            assert self.simulator
            rollouts = self.simulator.simulate(
                lambda seen, noise: self._action(policy._replace(weights=weights), seen, noise),
                noise,
                key,
                hyper["gradient_decay"],
            )
            discounts = hyper["gamma"] ** jnp.arange(len(noise), dtype=jnp.float32)
            return jnp.mean(discounts[:, None] * rollouts.reward), rollouts

        return jax.grad(mean_reward, has_aux=True)(policy.weights)

    def policy_params(self, state: ApgState) -> ApgPolicy:
        """Return the network's weights and the observations' statistics."""
        return ApgPolicy(state.network.params, state.observations)

    def greedy(self, params: ApgPolicy, observation: jax.Array) -> jax.Array:
        """Return the action without noise."""
        return jnp.tanh(self._unbounded(params, observation))

    @property
    def _network(self) -> Any:
        return Mlp(self.spaces.action_size, self.settings.layers)

    def _unbounded(self, policy: ApgPolicy, observation: jax.Array) -> jax.Array:
        return self._network.apply(policy.weights, standardise(observation, policy.observations))

    def _action(self, policy: ApgPolicy, observation: jax.Array, noise: jax.Array) -> jax.Array:
        return jnp.tanh(self._unbounded(policy, observation) + noise)

    def _noise(self, key: jax.Array, batch: tuple[int, ...], ctx: Context) -> jax.Array:
        std = ctx.hyper["noise_std"] * learning_rate_decay(ctx)
        return std * standard_normal(key, (*batch, self.spaces.action_size))

    def _check_has_gradient(self) -> None:
        """Differentiate one batch of rollouts, with actions that are spread over their range."""

        def total_reward(actions: jax.Array, key: jax.Array) -> jax.Array:
            assert self.simulator
            return self.simulator.simulate(lambda _, action: action, actions, key, 1.0).reward.sum()

        def has_gradient() -> jax.Array:
            key = as_splitmix(jax.random.key(0))
            noise = standard_normal(key, (self.horizon, PROBE_ROLLOUTS, self.spaces.action_size))
            return jax.grad(total_reward)(jnp.tanh(noise), key).any()

        try:
            probe = jit_to_simulate(has_gradient, briefly=True).lower()
        except Exception as error:  # the user's code, differentiated for the first time
            raise InputError(
                "apg needs the gradient of the environment's step, which JAX cannot take: "
                f"{explained(error).rstrip('.')}. {NEEDS_NO_GRADIENT}"
            ) from error
        if not probe.compile()():
            raise InputError(
                "apg needs the gradient of the reward by the actions, and that is zero or NaN at "
                f"every step of {PROBE_ROLLOUTS} random rollouts of {self.horizon} steps. A reward "
                f"that only counts events or steps has none. {NEEDS_NO_GRADIENT}"
            )
