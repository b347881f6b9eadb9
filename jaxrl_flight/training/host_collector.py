"""The collector's counterpart for machines, which are stepped one by one in Python."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from jaxrl_flight.policy.filtering import empty_memory, filtered
from jaxrl_flight.policy.spaces import to_env_units
from jaxrl_flight.training.collector import EpisodeSums
from jaxrl_flight.training.machine import Machine, MachineFailed, Reading, reset_seed
from jaxrl_flight.types import PyTree, Spaces, Transition

Stop = MachineFailed | KeyboardInterrupt


class HostCollector:
    """A machine is reset only when its next observation is needed, so never after the last step."""

    def __init__(
        self,
        machines: Sequence[Machine],
        spaces: Spaces,
        action_hold: int,
        seed_parts: Sequence[int],
    ) -> None:
        self._machines, self._hold, self._seed_parts = machines, action_hold, seed_parts
        self._spaces = spaces
        self._memories = [empty_memory(spaces, xp=np)] * len(machines)
        self._observation = np.zeros((len(machines), self._spaces.observation_size), np.float32)
        self._returns, self._lengths = np.zeros((2, len(machines)))
        self.in_episode = np.zeros(len(machines), bool)

    def observe(self) -> np.ndarray:
        """What the agent sees of each machine."""
        for index in np.flatnonzero(~self.in_episode).tolist():
            machine = self._machines[index]
            reading = machine.reset(reset_seed(*self._seed_parts, machine.counts["resets"]))
            self._memories[index], self.in_episode[index] = empty_memory(self._spaces, xp=np), True
            self._see(index, reading)
            self._returns[index] = self._lengths[index] = 0
        return self._observation.copy()

    def step(self, action: np.ndarray) -> tuple[Transition, EpisodeSums, Stop | None]:
        """Returns what stopped it, if anything did, so that the row so far is not lost."""
        before, count = self._observation.copy(), len(self._machines)
        terminated, truncated, valid = np.zeros((3, count), bool)
        reward = np.zeros(count, np.float32)
        stop = None
        try:
            for index, machine in enumerate(self._machines):
                sound = True
                for _ in range(self._hold):
                    reading = machine.step(to_env_units(action[index], self._spaces, np))
                    valid[index] = sound = sound and reading.sound
                    self._see(index, reading)
                    terminated[index], truncated[index] = reading.terminated, reading.truncated
                    reward[index] += reading.reward
                    self._returns[index] -= reading.forfeit
                    self._lengths[index] += 1
                    if reading.terminated or reading.truncated:
                        break
        except (MachineFailed, KeyboardInterrupt) as error:
            stop = error
        self._returns += reward
        ended = terminated | truncated
        self.in_episode &= ~ended
        scores = (ended, self._returns, self._lengths, terminated)
        sums = EpisodeSums._make(np.sum(score, where=ended, dtype=np.float32) for score in scores)
        after = self._observation.copy()
        columns: tuple[PyTree, ...] = (before, action, reward, after, terminated, truncated)
        return Transition(*columns)._replace(valid=cast(PyTree, valid)), sums, stop

    def _see(self, index: int, reading: Reading) -> None:
        self._memories[index], self._observation[index] = filtered(
            self._spaces, self._memories[index], reading.flat_observation, np
        )
