import jax
import numpy as np
import pytest

import jaxrl_flight as jf
from tests.probes import Recall

LEARNS = True


def test_it_learns_to_repeat_the_last_cue_and_forgets_it_between_episodes():
    # Rollouts of 6 steps and sequences of 4 begin and end within Recall's episodes of 4.
    agent = {"name": "recurrent-ppo", "memory_size": 8, "actor_layers": [16], "critic_layers": [16]}
    agent |= {"rollout_size": 384, "min_rollout_steps": 6, "sequence_length": 4, "gamma": 0.5}
    agent |= {"learning_rate": 0.01, "decay_updates": 400, "entropy_weight": 0.0, "first_std": 0.3}
    train = jf.make_train({"agent": agent, "num_envs": 64}, env=Recall())
    policy = train.policy(jax.jit(train)(jax.random.key(0))[0])
    for cues in ([0.4, -0.3, 0.1, 0.4], [-0.4, 0.2, 0.4, -0.1]):
        policy.reset()
        actions = [policy([cue]).item() for cue in cues]
        np.testing.assert_allclose(actions, [0, *cues[:-1]], atol=0.08)


@pytest.mark.parametrize("setting", [{"caps_spatial_weight": 1.0}, {"action_hold": 2}])
def test_what_does_not_go_with_memory_is_refused(setting):
    with pytest.raises(jf.InputError, match=next(iter(setting))):
        jf.make_train({"agent": {"name": "recurrent-ppo", **setting}, "env": "Pendulum-v1"})
