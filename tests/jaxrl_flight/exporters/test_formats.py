import subprocess
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import envs_jax
import jaxrl_flight as jf
from jaxrl_flight.agents import build_agent
from jaxrl_flight.config.registry import all_agents
from jaxrl_flight.exporters.checks import check, compare
from jaxrl_flight.exporters.flat_policy import FlatPolicy
from jaxrl_flight.exporters.formats import WRITERS, files_of
from jaxrl_flight.policy.controller import AgentController, PolicyParams
from jaxrl_flight.policy.normaliser import Moments
from jaxrl_flight.suites.tracking.pitch_steps import quick_start_pid
from jaxrl_flight.types import ObservationPart, Spaces

KEY = jax.random.key(0)
PARTS = (ObservationPart("a */ b", (2, 2)), ObservationPart("mode", (), 3, 5))
SPACES = {
    "continuous": Spaces(PARTS, (2,), (-3.0, 10.0), (5.0, 11.0)),
    "discrete": Spaces(PARTS, (), (-1,), (2,), discrete=True, feature_size=2),
}
CASES = [(name, kind) for name, entry in all_agents().items() for kind in entry.actions]
OPTIONS = {
    "dsac": {"odd_policy": True, "normalise_observations": False, "layer_norm": True},
    "q-learning": {"table_size": 512},
    "sfql": {"table_size": 512, "stored_policies": 2},
}


def observations():
    random = np.random.default_rng(0)
    readings, modes = random.normal(3, 2, (20, 10, 4)), random.integers(5, 8, (20, 10, 1))
    readings[0, 0] = 0, -0.0, 1e-30, -(2.0**20)
    return np.concatenate([readings, modes], axis=-1).astype(np.float32)


def random_policy(name, kind, spaces=None):
    """With parameters far from their start, where every action would be near the middle."""
    config = jf.Config(agent={"name": name, **OPTIONS.get(name, {})}, env="tests.probes:Menu")
    spaces = spaces or SPACES[kind]
    agent, random = build_agent(config, spaces), np.random.default_rng(1)
    shapes = agent.policy_params(jax.eval_shape(agent.init, KEY, config.agent.traced())[0])

    def drawn(leaf):
        is_float = leaf.dtype.kind == "f"
        return (random.normal(0, 0.25, leaf.shape) if is_float else np.ones(leaf.shape)).astype(
            leaf.dtype
        )

    params, moments = jax.tree.map(drawn, shapes), None
    if config.agent.normalise_observations:
        variances = np.arange(spaces.flat_size, dtype=np.float32) % 7 + 1
        moments = Moments(np.float32(9), np.full_like(variances, 2), variances)
    if hasattr(params, "rows"):
        rows = observations().reshape(-1, 5)[::2]
        flat = np.hstack([rows[:, :4], rows[:, 4:] == [5, 6, 7]])
        params = params._replace(rows=type(params.rows).empty(512).insert(flat)[0])
    return FlatPolicy(
        AgentController(agent, spaces), jax.device_put(PolicyParams(params, moments)), spaces, name
    )


def written(policy, format_name, name="policy"):
    return WRITERS[format_name](policy, *files_of(format_name, Path(name)))


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_every_agent_acts_the_same_in_both_formats(name, kind):
    policy, rows = random_policy(name, kind), observations().reshape(-1, 5)
    raw = {"a */ b": rows[:, :4].reshape(-1, 2, 2), "mode": rows[:, 4].astype(int)}
    memory = policy.controller.initial_memory()
    given = []
    if memory is not None:
        given = [
            memory := np.random.default_rng(2).normal(size=(len(rows), len(memory))).astype("f")
        ]
    expected = jax.jit(policy.controller.step)(policy.params, memory, raw)[1].reshape(len(rows), -1)
    assert len(np.unique(expected)) > 1
    compact = FlatPolicy(*policy.controller.compact(policy.params), policy.spaces, name)
    for format_name in WRITERS:
        actions, *_ = written(compact, format_name)(rows, *given)
        # The narrower range is 1. The first row is far outside any that a network has seen.
        first = int(kind == "continuous")
        np.testing.assert_allclose(actions[first:], expected[first:], rtol=0, atol=1e-5)


@pytest.mark.parametrize(("name", "shape"), [("dqn", (10, 10, 4)), ("ppo", (2, 20, 16))])
def test_a_policy_with_convolutions_acts_the_same_in_both_formats(name, shape):
    spaces = Spaces((ObservationPart("", shape),), (), (0,), (5,), discrete=True)
    policy = random_policy(name, "discrete", spaces)
    images = np.random.default_rng(0).normal(2, 5, (50, *shape)).astype(np.float32)
    expected = jax.jit(policy.controller.step)(policy.params, None, images)[1]
    assert len(np.unique(expected)) > 1 and "Convolution" in str(jax.tree.structure(policy.params))
    for format_name in WRITERS:
        [actions] = written(policy, format_name)(images.reshape(50, -1))
        np.testing.assert_array_equal(actions.ravel(), expected)


PID = quick_start_pid(0.02)


def pid_policy():
    return FlatPolicy(
        PID.controller, PID.params, Spaces((ObservationPart("", (4,)),), (1,), (-1,), (1,)), ""
    )


@pytest.mark.parametrize("format_name", WRITERS)
def test_a_controller_with_memory_flies_the_same_step(format_name):
    reference = np.radians(5) * (np.arange(300) >= 10)
    env, params = envs_jax.make(
        "b747", dt=0.02, observation="tensoraerospace", reference_signal=reference
    )
    step = jax.jit(lambda state, action: env.step(KEY, state, action, params))

    def pitch_deg(act):
        (observation, state), memory, flown = env.reset(KEY, params), np.zeros((1, 1), "f"), []
        for _ in range(290):
            action, memory = act(np.asarray(observation)[None], memory)
            observation, state, *_, info = step(state, action[0])
            flown.append(np.degrees(info["output"].item()))
        assert memory.item() != 0
        return flown

    def in_jax(observation, memory):
        memory, action = PID.controller.step(PID.params, memory.reshape(1), observation[0])
        return action[None], np.asarray(memory)

    ours = pitch_deg(in_jax)
    assert ours[-1] == pytest.approx(5, abs=0.3)
    np.testing.assert_allclose(pitch_deg(written(pid_policy(), format_name)), ours, atol=1e-4)


def test_the_c_file_needs_nothing_but_libm_and_passes_a_nan_on():
    run = written(random_policy("sac", "continuous"), "c", "2 pitch-hold")
    assert np.isnan(run(np.float32([[np.nan, 0, 0, 0, 5]]))[0]).all()
    subprocess.run(
        ["cc", "-std=c99", "-fno-stack-protector", "-c", "2 pitch-hold.c", "-o", "p.o"], check=True
    )
    symbols = [
        line.split()[-2:] for line in subprocess.check_output(["nm", "p.o"], text=True).splitlines()
    ]
    assert {name for kind, name in symbols if kind == "U"} == {"tanhf"}
    assert [name for kind, name in symbols if kind not in "Ur"] == ["policy_2_pitch_hold_step"]


def test_an_export_that_differs_is_refused():
    policy, rows = pid_policy(), np.full((3, 2, 4), 0.01, np.float32)
    run = written(policy, "c")
    assert compare(policy, run, rows).observations == 6
    with pytest.raises(jf.RunFailed, match="differs from the policy by 2e-05"):
        compare(
            policy,
            lambda *given: [one + 4e-5 * (i == 0) for i, one in enumerate(run(*given))],
            rows,
        )


def test_rounding_of_a_wound_up_memory_is_allowed_only_under_a_nudge():
    class Cancelling:
        def initial_memory(self):
            return jnp.zeros(2)

        def step(self, params, memory, observation):
            memory = memory + 100.37
            return memory, jnp.clip(memory[:1] - memory[1:], -1, 1)

    spaces = Spaces((ObservationPart("x", (1,)),), (1,), (-1.0,), (1.0,))
    policy, rows = FlatPolicy(Cancelling(), None, spaces, ""), np.ones((30, 32, 1), np.float32)

    def off_by(last_bits):
        def run(*given):
            action, memory = policy.step_rows(*given)
            return action + last_bits * np.spacing(memory[:, :1]), memory

        return run

    compare(policy, off_by(1), rows, nudged_entry=0)
    for last_bits, entry in [(1, None), (100, 0)]:
        with pytest.raises(jf.RunFailed, match="differs"):
            compare(policy, off_by(last_bits), rows, nudged_entry=entry)


class Own:
    def __init__(self, function):
        self.function = function

    def initial_memory(self):
        return None

    def step(self, params, memory, observation):
        return None, self.function(observation)


@pytest.mark.parametrize("format_name", WRITERS)
def test_the_usual_activations_of_a_users_network_are_exported(format_name):
    def network(x):
        return nn.gelu(x) + nn.silu(x) + nn.leaky_relu(x) + nn.softmax(x) + jnp.sin(x[::-1]) ** 3

    spaces = Spaces((ObservationPart("", (5,)),), (5,), (-9,) * 5, (9,) * 5)
    policy, rows = FlatPolicy(Own(network), None, spaces, ""), observations()[1] - 4
    np.testing.assert_allclose(
        written(policy, format_name)(rows)[0], jax.vmap(network)(rows), atol=1e-5
    )
    with pytest.raises(jf.InputError, match="primitive sort, which cannot be exported"):
        written(FlatPolicy(Own(jnp.sort), None, spaces, ""), format_name)


class Recurrent:
    """A GRU that feeds an LSTM, with a memory of arrays of several shapes."""

    gru, lstm = nn.GRUCell(3), nn.LSTMCell(2)

    def initial_memory(self):
        return {"gru": jnp.zeros(3), "lstm": (jnp.zeros(2), jnp.zeros(2)), "steps": jnp.zeros(())}

    def step(self, params, memory, observation):
        hidden, features = self.gru.apply(params[0], memory["gru"], observation)
        cell, action = self.lstm.apply(params[1], memory["lstm"], features)
        return {"gru": hidden, "lstm": cell, "steps": memory["steps"] + 1}, action


@pytest.mark.parametrize("format_name", WRITERS)
def test_recurrent_cells_are_exported_with_one_guarded_vector_of_memory(format_name):
    network, rows = Recurrent(), observations()[1:, :2] - 3
    memory = network.initial_memory()
    params = (
        network.gru.init(KEY, memory["gru"], rows[0, 0]),
        network.lstm.init(KEY, memory["lstm"], memory["gru"]),
    )
    spaces = Spaces((ObservationPart("", (5,)),), (2,), (-1, -1), (1, 1))
    policy = FlatPolicy(network, params, spaces, "")
    run, flat_memory = written(policy, format_name), np.zeros((1, 8), np.float32)
    for row in rows[:5, 0]:
        memory, expected = network.step(params, memory, row)
        action, flat_memory = run(row[None], flat_memory)
        np.testing.assert_allclose(action[0], expected, atol=1e-6)
    assert flat_memory[0, -1] == 5 and check(policy, run, rows).worst < 1e-6
    flat_memory[0, 4] = np.nan
    assert np.isnan(run(rows[0, :1], flat_memory)[0]).all()
