"""A Gymnasium environment that may be a real machine: each call counts, and may go wrong."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from jaxrl_flight.policy.spaces import flatten_observation
from jaxrl_flight.training.environments import describe, leaf_spaces
from jaxrl_flight.types import PyTree

MAX_BAD_READINGS_IN_A_ROW = 100


class MachineFailed(RuntimeError):
    """The environment raised an error, or its readings have stopped making sense."""


class Reading(NamedTuple):
    observation: PyTree
    """The last sound one, if this step's was not."""
    flat_observation: np.ndarray
    reward: float
    """Zero, if it was not finite."""
    terminated: bool
    truncated: bool
    sound: bool
    """The reward, and the observations before and after the step, were all finite."""
    forfeit: float = 0.0


class Machine:
    """Adds to `counts`: `steps`, `resets`, and `bad_readings` that held a NaN or an infinity.

    Once `signals` has an entry, a call raises KeyboardInterrupt and does not reach the machine.
    """

    def __init__(
        self, env: gymnasium.Env, counts: Counter[str], signals: Sequence[int] = ()
    ) -> None:
        self.env, self.counts, self._signals = env, counts, signals
        declared = leaf_spaces(env.observation_space)
        shapes = {name: space.shape for name, space in declared.items()}
        self.spaces = replace(
            describe(shapes, declared, env.action_space),
            filter=getattr(env.unwrapped, "observation_filter", None),
        )
        self._bad_in_a_row = 0
        self.in_call = False

    def reset(self, seed: int) -> Reading:
        """Reset again until there is a reading to act on."""
        while True:
            with self._calling("resets"):
                observation, _ = self.env.reset(seed=seed)
                flat = flatten_observation(observation, self.spaces, np)
            self._blind = not np.isfinite(flat).all()
            self._note(bad=self._blind)
            if not self._blind:
                self._keep(observation, flat)
                return Reading(*self._latest, 0.0, False, False, True)
            seed += 1

    def step(self, action: Any) -> Reading:
        """`action` is in the environment's units."""
        if not np.isfinite(action).all():
            raise MachineFailed("the policy gave a NaN, which was not sent to the environment")
        space = self.env.action_space
        with self._calling("steps"):
            observation, reward, terminated, truncated, info = self.env.step(
                int(action) if self.spaces.discrete else np.array(action, space.dtype)
            )
            flat = flatten_observation(observation, self.spaces, np)
            reward = np.asarray(reward, np.float32).item()
            forfeit = float(info.get("forfeit", 0))
        was_blind, self._blind = self._blind, not np.isfinite(flat).all()
        bad = self._blind or not np.isfinite(reward)
        self._note(bad)
        if not self._blind:
            self._keep(observation, flat)
        reward = reward if np.isfinite(reward) else 0.0
        return Reading(
            *self._latest,
            reward,
            bool(terminated),
            bool(truncated),
            not (bad or was_blind),
            forfeit,
        )

    def _keep(self, observation: PyTree, flat: np.ndarray) -> None:
        # A copy, since a driver may write its next reading into the same array.
        self._latest = (copy.deepcopy(observation), flat)

    def _note(self, bad: bool) -> None:
        self.counts["bad_readings"] += bad
        self._bad_in_a_row = self._bad_in_a_row + 1 if bad else 0
        if self._bad_in_a_row >= MAX_BAD_READINGS_IN_A_ROW:
            raise MachineFailed(
                f"the last {self._bad_in_a_row} readings all held a NaN or an infinity"
            )

    @contextmanager
    def _calling(self, count: str) -> Iterator[None]:
        if self._signals:
            raise KeyboardInterrupt
        self.counts[count] += 1
        try:
            self.in_call = True
            yield
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a driver may well call sys.exit
            raise MachineFailed(
                f"the environment raised {type(error).__name__}: {error}"
            ) from error
        finally:
            self.in_call = False


def reset_seed(*parts: int) -> int:
    """A seed for one reset, of its own for each different `parts`."""
    return int(np.random.SeedSequence(parts).generate_state(1)[0] >> 1)
