"""PeSFA's stored policies, and the search among and around their embeddings χ."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl_flight.agents.gpi import Library, action_values, improved_values
from jaxrl_flight.agents.pesfa.spec import PesfaSettings
from jaxrl_flight.networks.successor import (
    ModulatedSuccessorNetwork,
    PolicyEncoder,
    SuccessorNetwork,
)
from jaxrl_flight.types import Network, PyTree, Spaces

NUM_STARTS = 16


class Archive(NamedTuple):
    """PeSFA's stored policies, each as its actions in a set of probe states and its embedding χ."""

    library: Library
    probes: jax.Array
    """The states of every policy's pairs: a uniform sample of the first task's."""
    starts: jax.Array
    """Recent first states of episodes, from which the search judges a policy."""
    seen: jax.Array
    """How many states have been offered as probes, and how many as starts."""
    actions: jax.Array
    """Each stored policy's action in each probe: an integer or, off-policy, probabilities."""
    codes: jax.Array
    """Each stored policy's embedding χ, as of the last refresh."""
    code: jax.Array
    """The embedding χ of the acting policy."""
    first_task: jax.Array
    gpi: jax.Array
    """Whether the deterministic policy consults all the stored ones too."""
    imagined: jax.Array | None = None
    """The reward weights of the imagined policies, which are stored after those of the tasks."""

    @property
    def weights(self) -> jax.Array:
        """The reward weights of every stored policy, the imagined ones included."""
        if self.imagined is None:
            return self.library.weights
        return jnp.concatenate([self.library.weights, self.imagined])

    @property
    def in_use(self) -> jax.Array:
        """A mask of the slots that hold a policy, the imagined ones included."""
        of_tasks = self.library.in_use
        return jnp.pad(of_tasks, (0, len(self.codes) - len(of_tasks)), constant_values=True)

    def observe(self, observation: jax.Array, is_start: jax.Array, key: jax.Array) -> Self:
        """Return the archive with its probe and start states updated from a batch of observations.

        Probe states are reservoir-sampled during the first task. `is_start` marks the observations
        that begin an episode, one of which replaces the oldest start state.
        """
        draws = jax.random.uniform(key, (2,))
        size = len(self.probes)
        offered = observation[(draws[0] * len(observation)).astype(jnp.int32)]
        probes_seen, starts_seen = self.seen
        # Reservoir sampling. A place past the end keeps the sample as it is.
        place = jnp.where(probes_seen < size, probes_seen, draws[1] * (probes_seen + 1))
        place = jnp.where(self.first_task, place.astype(jnp.int32), size)
        start_place = jnp.where(is_start.any(), starts_seen % NUM_STARTS, NUM_STARTS)
        replaced = (jnp.arange(NUM_STARTS) == start_place) | (starts_seen == 0)
        return self._replace(
            probes=self.probes.at[place].set(offered, mode="drop"),
            starts=jnp.where(replaced[:, None], observation[jnp.argmax(is_start)], self.starts),
            seen=self.seen + jnp.stack([self.first_task, is_start.any()]),
        )

    def open_policy(self, weights: jax.Array) -> Self:
        """Return the archive with a new policy for the task `weights`, copied from the newest."""
        before = self.library.newest
        library = self.library.open_slot(weights)
        return self._replace(
            library=library,
            actions=self.actions.at[library.newest].set(self.actions[before]),
            codes=self.codes.at[library.newest].set(self.code),
            first_task=self.seen[0] == 0,
        )

    def code_std(self) -> jax.Array:
        """Return the standard deviation of each entry of the stored policies' embeddings χ."""
        return self.codes.std(axis=0, where=self.in_use[:, None])


class PesfaPolicy(NamedTuple):
    """The parameters of PeSFA's policy: its networks', and the archive of stored policies."""

    networks: PyTree
    archive: Archive


class SuccessorModel:
    """PeSFA's successor-feature network ψ(s, a, χ) and policy encoder, with their predictions."""

    def __init__(self, settings: PesfaSettings, spaces: Spaces) -> None:
        self.settings = settings
        self.spaces = spaces
        actions = spaces.action_size
        network = SuccessorNetwork if settings.on_policy else ModulatedSuccessorNetwork
        self.network: Network = network(actions, spaces.feature_size, settings.layers)
        self.encoder: Network = PolicyEncoder(actions, settings.encoder_width, settings.code_size)

    def init(self, key: jax.Array) -> tuple[PyTree, Archive]:
        """Return new parameters for ψ and the policy encoder, and an archive with no policies."""
        settings = self.settings
        size = self.spaces.observation_size
        slots = settings.stored_policies
        assert slots
        action_type = np.min_scalar_type(self.spaces.action_size)  # each transition stores a row
        archive = Archive(
            library=Library.empty(slots, self.spaces.feature_size),
            probes=jnp.zeros((settings.num_probes, size)),
            starts=jnp.zeros((NUM_STARTS, size)),
            seen=jnp.zeros(2, jnp.int32),
            actions=jnp.zeros((slots, settings.num_probes), action_type),
            codes=jnp.zeros((slots, settings.code_size)),
            code=jnp.zeros(settings.code_size),
            first_task=jnp.array(True),
            gpi=jnp.array(False),
        )
        psi_key, encoder_key = jax.random.split(key)
        networks = {
            "psi": self.network.init(psi_key, archive.probes, archive.code),
            "encoder": self.encoder.init(encoder_key, archive.probes, archive.actions),
        }
        return networks, archive

    def encode(self, networks: PyTree, archive: Archive, actions: jax.Array) -> jax.Array:
        """Compute the embedding χ of a policy from its actions in the probe states."""
        code = self.encoder.apply(networks["encoder"], archive.probes, actions)
        return jnp.zeros_like(code) if self.settings.constant_code else code

    def psi(self, networks: PyTree, observation: jax.Array, code: jax.Array) -> jax.Array:
        """Compute the successor features ψ(s, ·, χ) of the policy whose embedding χ is `code`.

        The result is [..., action, feature]. The leading axes of `observation` and `code`
        broadcast.
        """
        return self.network.apply(networks["psi"], observation, code)

    def psi_of_pairs(
        self, networks: PyTree, archive: Archive, observation: jax.Array, actions: jax.Array
    ) -> jax.Array:
        """Compute the successor features of the policy that takes `actions` in the probe states.

        `actions` is [..., probe], and the result [..., action, feature].
        """
        return self.psi(networks, observation, self.encode(networks, archive, actions))

    def own_values(self, networks: PyTree, archive: Archive, observation: jax.Array) -> jax.Array:
        """Compute Q(s, ·) = ψ(s, ·, χ) · w, for the acting embedding χ and task weights w."""
        psi = self.psi(networks, observation, archive.code)
        return action_values(psi, archive.library.task_weights)

    def values(self, networks: PyTree, archive: Archive, observation: jax.Array) -> jax.Array:
        """Compute Q(s, ·) = ψ(s, ·, χ) · w for the acting policy's embedding χ and task weights w.

        If `archive.gpi` is set, take the maximum over the stored policies too (generalised policy
        improvement).
        """
        if not self.settings.gpi:
            return self.own_values(networks, archive, observation)
        codes = jnp.concatenate([archive.codes[: len(archive.library.weights)], archive.code[None]])
        consulted = jnp.append(archive.library.in_use & archive.gpi, True)
        psi = self.psi(networks, observation[..., None, :], codes)
        return improved_values(psi, archive.library.task_weights, consulted)

    def predicted_return(self, networks: PyTree, archive: Archive, code: jax.Array) -> jax.Array:
        """Predict the current task's return for the policy whose embedding χ is `code`.

        J(χ) is the mean of max_a ψ(s, a, χ) · w over the archive's start states. `code` may be a
        batch.
        """
        psi = self.psi(networks, archive.starts, code[..., None, :])
        return action_values(psi, archive.library.task_weights).max(axis=-1).mean(axis=-1)

    def best_code(self, networks: PyTree, archive: Archive, hyper: Mapping[str, Any]) -> jax.Array:
        """Return the policy embedding χ with the highest predicted return on the current task.

        The best stored embedding is refined by `ascent_steps` of gradient ascent, within the trust
        region `hyper["trust_radius"]`.
        """
        in_use = archive.in_use
        codes = archive.codes
        returns = jnp.where(in_use, self.predicted_return(networks, archive, codes), -jnp.inf)
        best = codes[jnp.argmax(returns)]
        steps = self.settings.ascent_steps
        if not steps:
            return best
        radius = hyper["trust_radius"] * archive.code_std()
        low = jnp.maximum(best - radius, codes.min(axis=0, where=in_use[:, None], initial=1))
        high = jnp.minimum(best + radius, codes.max(axis=0, where=in_use[:, None], initial=-1))
        slope = jax.grad(lambda code: self.predicted_return(networks, archive, code))

        def ascend(_: jax.Array, code: jax.Array) -> jax.Array:
            return jnp.clip(code + radius / steps * jnp.sign(slope(code)), low, high)

        return jax.lax.fori_loop(0, steps, ascend, best)

    def search(self, networks: PyTree, archive: Archive, hyper: Mapping[str, Any]) -> Archive:
        """Return the archive with its newest policy restarted from the embedding of `best_code`."""
        code = self.best_code(networks, archive, hyper)
        return self.with_pairs(networks, archive, archive.library.newest[None], code[None])

    def refresh(self, networks: PyTree, archive: Archive, turn: jax.Array) -> Archive:
        """Return the archive with two policies' probe actions made greedy under the current ψ.

        They are the newest policy, and the one that the counter `turn` picks round-robin. All
        embeddings are recomputed.
        """
        slots = jnp.stack([archive.library.newest, turn % archive.library.in_use.sum()])
        codes = self.encode(networks, archive, archive.actions[slots])
        return self.with_pairs(networks, archive, slots, codes)

    def with_pairs(
        self,
        networks: PyTree,
        archive: Archive,
        slots: jax.Array,
        codes: jax.Array,
        step: jax.Array | float = 1.0,
    ) -> Archive:
        """Return the archive with the policies in `slots` made greedy under ψ(·, ·, `codes`).

        Actions that are probabilities move only the fraction `step` of the way.
        """
        psi = self.psi(networks, archive.probes, codes[:, None])
        best = jnp.argmax(action_values(psi, archive.weights[slots, None]), axis=-1)
        if not self.settings.on_policy:
            chosen = jax.nn.one_hot(best, self.spaces.action_size)
            best = optax.incremental_update(chosen, archive.actions[slots], step)
        actions = archive.actions.at[slots].set(best.astype(archive.actions.dtype))
        codes = self.encode(networks, archive, actions)
        return archive._replace(actions=actions, codes=codes, code=codes[archive.library.newest])
