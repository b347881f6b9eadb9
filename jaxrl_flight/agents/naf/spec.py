"""NAF's settings, tuned defaults and search space. Its four names differ in two switches."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat

from jaxrl_flight.config.agents.base import (
    ImaginationSettings,
    ReplaySettings,
    Share,
    Widths,
    check_symmetry,
)
from jaxrl_flight.config.agents.spec import BASIC_SEARCH, CONTINUOUS, AgentSpec, log_range


@dataclass(frozen=True, kw_only=True)
class NafSettings(ImaginationSettings, ReplaySettings):
    """Normalised advantage functions (Gu et al. 2016): Q = V(s) − ½ (a − μ)ᵀ L Lᵀ (a − μ)."""

    twin: bool = False
    """NAF2: train two networks, bootstrap from the lower V (clipped double Q-learning), and explore
    around the target network's action μ(s)."""
    layers: Widths = (64, 64)
    """Widths of the hidden layers that V, μ and L share."""
    odd_policy: bool = False
    """Constrain the policy to μ(−s) = −μ(s), for a task with that symmetry."""
    state_dependence: NonNegativeFloat = 1.0
    """How much the advantage's Cholesky factor L may vary with the state: its entries are a learned
    constant + this · network(s). 0 gives the same curvature in all states."""
    saturation_weight: NonNegativeFloat = 0.01
    """Weight of a penalty on μ(s) = tanh(z) where |z| is above 2. Further out the gradient
    vanishes, and an action that has reached its limit could not leave it again."""
    polyak: Share = 0.01
    """Target smoothing coefficient τ: target ← τ · network + (1 − τ) · target."""
    max_value: float | None = None
    """Upper bound on V(s′) in the TD target. Use 0 if no reward is positive. None: no bound."""

    exploration: Literal["gaussian", "ou"] = "gaussian"
    """Exploration noise on the action: white Gaussian, or Ornstein-Uhlenbeck."""
    noise_std: NonNegativeFloat = 0.5
    """Initial standard deviation of the exploration noise, where actions span ±1."""
    noise_half_life: PositiveFloat = 2000.0
    """After n agent steps per environment, that standard deviation is
    noise_std / (1 + n / noise_half_life)."""
    min_noise_std: NonNegativeFloat = 0.1
    """Lower bound to which the exploration noise's standard deviation decays."""
    ou_reversion: Share = 0.15
    """Mean-reversion rate θ of the Ornstein-Uhlenbeck noise, per agent step."""
    smoothing_std: NonNegativeFloat = 0.02
    """With twin, the standard deviation of clipped noise that is added to the exploring action, on
    top of noise_std. Targets do not use it."""
    smoothing_clip: NonNegativeFloat = 0.05
    """With twin, the smoothing noise is clipped to ± this."""

    def resolved(self) -> Self:
        """Validate and return the settings: `odd_policy` rules out normalised observations."""
        check_symmetry(self.odd_policy, self.normalise_observations)
        return self


_ON_AWAKE = {
    "num_envs": 1,
    "num_evaluations": 50,  # one every 5 interactions, since it learns within the first 20
    "agent": {
        "layers": (32, 32),
        "odd_policy": True,
        "state_dependence": 0.1,
        "max_value": 0.0,
        "gamma": 0.5,
        "polyak": 0.02,
        "weight_decay": 0.1,
        "batch_size": 32,
        "learning_rate": 4e-3,
        "imagined_share": 0.9,
        "updates_per_step": 160,
        "warmup_steps": 1,
        "decay_updates": 40_000,
        "noise_std": 0.2,
        "noise_half_life": 50.0,
        "min_noise_std": 0.05,
        # Readings in cm, and so rewards, are of order 1 already.
        "normalise_observations": False,
        "normalise_rewards": False,
    },
}


def _variant(twin: bool, prioritised: bool) -> AgentSpec:
    return AgentSpec(
        "jaxrl_flight.agents.naf:naf",
        NafSettings,
        "awake",
        CONTINUOUS,
        defaults={"agent": {"twin": twin, "prioritised": prioritised}},
        tuned={"awake": _ON_AWAKE},
        on_real_machine={
            "agent": {
                "imagined_share": 0.9,
                "updates_per_step": 20,
                "warmup_steps": 5,
                "noise_half_life": 200.0,
            }
        },
        former_values={"saturation_weight": 0.0},
        search=BASIC_SEARCH | {"polyak": log_range(2e-3, 0.1), "noise_std": log_range(0.05, 1.0)},
    )


NAF = _variant(twin=False, prioritised=False)
NAF2 = _variant(twin=True, prioritised=False)
PER_NAF = _variant(twin=False, prioritised=True)
PER_NAF2 = _variant(twin=True, prioritised=True)
