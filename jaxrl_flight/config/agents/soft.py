"""Settings of SAC and DSAC."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat

from envs_jax.settings import InputError
from jaxrl_flight.config.agents.base import (
    ReplaySettings,
    Share,
    Size,
    UpdateCount,
    Widths,
    check_symmetry,
)

# Each makes the agent cautious, but for cpw, whose 0.71 is the fit to human choices.
DEFAULT_RISK_MEASURE = {"cvar": 0.25, "wang": -0.75, "cpw": 0.71}


@dataclass(frozen=True, kw_only=True)
class SoftSettings(ReplaySettings):
    """What SAC and DSAC share."""

    actor_layers: Widths = (64, 64)
    """Widths of the actor's hidden layers."""
    actor_activation: Literal["relu", "silu"] = "relu"
    """With silu the policy's slope has no jumps, so its margins hold beyond one point."""
    critic_layers: Widths = (64, 64)
    """Widths of a critic's hidden layers."""
    layer_norm: bool = False
    """Normalise each hidden layer."""
    odd_policy: bool = False
    """Build in action(-observation) = -action(observation), for a task with that symmetry."""
    actor_learning_rate: PositiveFloat | None = None
    """The actor's first step size. None: learning_rate."""
    polyak: Share = 0.01
    """Weight of the critics when their targets move."""
    target_update_interval: UpdateCount = 1
    """Updates between moves of the targets."""

    alpha: NonNegativeFloat = 0.2
    """Weight of the entropy bonus: the first one if it is tuned."""
    tune_alpha: bool = True
    """Adjust alpha until the policy has the target entropy."""
    target_entropy_scale: float = 1.0
    """The target entropy is minus this, in nats, for each action dimension."""
    min_alpha: NonNegativeFloat = 0.0
    """Floor of a tuned alpha."""
    warmup_action_scale: NonNegativeFloat = 1.0
    """Warm-up actions are uniform within this share of the action range."""
    exploration_noise_std: NonNegativeFloat = 0.0
    """Gaussian noise added to sampled actions in training, where their range is ±1."""

    caps_spatial_weight: NonNegativeFloat | None = None
    """Cost of acting differently in two nearby states."""
    caps_temporal_weight: NonNegativeFloat | None = None
    """Cost of acting differently in two successive states."""
    caps_noise_std: PositiveFloat = 0.05
    """Distance of the nearby state, in each observation."""

    def resolved(self) -> Self:
        if self.tune_alpha and self.alpha == 0:
            raise InputError(
                "agent.alpha = 0 cannot be tuned. Raise it, or set agent.tune_alpha to false"
            )
        check_symmetry(self.odd_policy, self.normalise_observations)
        return self


@dataclass(frozen=True, kw_only=True)
class SacSettings(SoftSettings):
    """Soft actor-critic, for continuous or discrete actions."""

    discrete_entropy_share: Annotated[float, Field(gt=0, lt=1)] = 0.3
    """With discrete actions, the target entropy as a share of the uniform policy's."""


@dataclass(frozen=True, kw_only=True)
class DsacSettings(SoftSettings):
    """Distributional soft actor-critic."""

    caps_spatial_weight: NonNegativeFloat | None = 0.03
    """Cost of acting differently in two nearby states."""
    caps_temporal_weight: NonNegativeFloat | None = 0.3
    """Cost of acting differently in two successive states."""
    quantile_layers: tuple[Size, ...] = ()
    """Widths of a critic's layers after the product with the embedding, run for each quantile."""
    num_quantiles: Size = 8
    """Quantile levels in the critics' loss."""
    num_actor_quantiles: Size | None = None
    """Quantile levels in the actor's loss. None: num_quantiles."""
    embedding_dim: Size = 32
    """Cosines that embed a quantile level."""
    huber_threshold: PositiveFloat = 1.0
    """Error, in units of return, at which the critics' loss turns from quadratic to linear."""
    risk_distortion: Literal["neutral", "cvar", "cpw", "wang"] = "neutral"
    """How the actor weighs the quantiles of the return."""
    risk_measure: float | None = None
    """Strength of the distortion. None: 0.25 for cvar, -0.75 for wang, 0.71 for cpw."""

    def resolved(self) -> Self:
        super().resolved()
        distortion, measure = self.risk_distortion, self.risk_measure
        if measure is None:
            return replace(self, risk_measure=DEFAULT_RISK_MEASURE.get(distortion))
        if distortion == "neutral":
            raise InputError(
                f"agent.risk_measure = {measure} does nothing while agent.risk_distortion is "
                "neutral. Choose cvar, wang or cpw"
            )
        if distortion == "cvar" and not 0 < measure <= 1:
            raise InputError(f"agent.risk_measure = {measure}: for cvar it should be in (0, 1]")
        if distortion == "cpw" and measure < 0.28:
            raise InputError(
                f"agent.risk_measure = {measure}: for cpw it should be at least 0.28, "
                "below which the distortion is not monotone"
            )
        return self
