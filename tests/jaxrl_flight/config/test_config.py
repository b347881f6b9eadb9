import pytest

import envs_jax
from jaxrl_flight import Config, InputError
from jaxrl_flight.cli.flags import parse_settings
from jaxrl_flight.config.files import MAX_FILE_BYTES, as_toml, read_config_file
from jaxrl_flight.config.layers import overlay
from jaxrl_flight.config.registry import AGENTS


def test_defaults_are_the_tuned_ones_with_caps_on():
    config = Config(agent="dsac")
    assert (config.env_name, config.env.dt, config.agent.action_hold) == ("b747", 0.02, 4)
    assert config.agent.caps_spatial_weight > 0 < config.agent.caps_temporal_weight


@pytest.mark.parametrize(
    ("num_envs", "capacity", "rounded"), [(384, 1000, 1152), (384, 384, 384), (384, 20, 384)]
)
def test_the_replay_holds_whole_rows(num_envs, capacity, rounded):
    config = Config(agent={"replay_capacity": capacity}, num_envs=num_envs)
    assert config.agent.replay_capacity == rounded


@pytest.mark.parametrize("num_envs", [1, 7, 4096])
@pytest.mark.parametrize("agent", list(AGENTS))
def test_the_budget_only_says_when_to_stop(agent, num_envs):
    """So no replay, table or other part of the state grows with it."""
    short, long = (
        Config(agent, num_envs=num_envs, total_steps=n).to_dict() for n in (2e6, 1e7 * num_envs)
    )
    assert 0 <= short.pop("total_steps") - 2e6 < 4 * num_envs
    long.pop("total_steps")
    assert short == long


def test_steps_are_counted_past_int32():
    assert Config(num_envs=4096, total_steps=2**36).plan.env_steps(2**22) == 2**36


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent": "dsak"}, "unknown agent 'dsak'. Did you mean 'dsac'"),
        ({"agent": {"data_share": 0.5}}, "nothing without --data"),
        ({"agent": {"normalise_observations": True}}, "symmetry"),
        ({"env": "gymnasium:Pendulum-v1", "num_seeds": 2}, "one seed"),
        ({"agent": 3}, "name or a table"),
        ({"num_env": 3}, "Did you mean 'num_envs'"),
        ({"agent": {"gama": 0.9}}, "Did you mean 'agent.gamma'"),
        ({"agent": {"gamma": 1.5}}, "agent.gamma = 1.5: it should be less than or equal to 1"),
        ({"agent": {"learning_rate": float("nan")}}, "finite"),
        ({"agent": {"actor_layers": []}}, "agent.actor_layers"),
        ({"num_envs": 0}, "num_envs = 0"),
        ({"num_envs": 2.5}, "num_envs = 2.5"),
        ({"env": {"dt": -1}}, "env.dt = -1"),
        ({"total_steps": 1000}, "too small for one update.*131,072"),
        ({"total_steps": 10**14}, "limit"),
        ({"agent": {"alpha": 0}}, "tune_alpha"),
        ({"agent": {"risk_measure": 0.5}}, "does nothing"),
        ({"agent": {"risk_distortion": "cvar", "risk_measure": 2}}, r"\(0, 1\]"),
        ({"agent": {"risk_distortion": "cpw", "risk_measure": 0}}, "at least 0.28"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        Config(**settings)


def test_a_wang_measure_of_zero_is_kept():
    assert Config(agent={"risk_distortion": "wang", "risk_measure": 0}).agent.risk_measure == 0


def test_the_written_file_gives_the_same_config(tmp_path):
    config = Config(agent={"actor_layers": [8, 4, 2]}, env={"reference_signal": [[0, 0.1]]}, seed=3)
    (path := tmp_path / "config.toml").write_text(as_toml(config.to_dict()))
    assert Config(**read_config_file(path)) == config


def test_letter_case_and_hyphens_make_no_difference(tmp_path):
    (path := tmp_path / "config.toml").write_text(
        "Num-Envs = 8\n[Agent]\nName = 'DSAC'\nrisk-distortion = 'CVaR'\n"
        "[ENV]\nname = 'B747'\nReference_Kinds = ['Step', 'SINE']"
    )
    env = {"name": "b747", "reference_kinds": ["step", "sine"]}
    assert Config(**read_config_file(path)) == Config({"risk_distortion": "cvar"}, env, num_envs=8)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (path := tmp_path / "config.toml").write_bytes(b"\xef\xbb\xbfseed = 1\r\n[env]\r\ndt = 0.1\r\n")
    assert read_config_file(path) == {"seed": 1, "env": {"dt": 0.1}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"seed = 1\nnum_envs 4", "line 2"),
        (b"\x89PNG\r\n\x1a\n" + bytes(20), "not a text file"),
        (b"# nothing", "has no settings"),
        (b"num-envs = 1\nnum_envs = 2", "num_envs is given twice"),
        (b" " * (MAX_FILE_BYTES + 1), "limit"),
    ],
    ids=["missing", "syntax", "binary", "empty", "twice", "huge"],
)
def test_unusable_files_are_named(tmp_path, content, message):
    path = tmp_path / "config.toml"
    if content:
        path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_config_file(path)


def test_flight_settings_stay_with_the_aircraft():
    agent = Config(agent="dsac").replace(env="Pendulum-v1").agent
    assert (agent.action_hold, agent.odd_policy, agent.normalise_observations) == (1, False, True)


def test_paths_in_a_file_start_at_its_folder(tmp_path):
    (tmp_path / "sub").mkdir()
    (path := tmp_path / "sub" / "config.toml").write_text('data = "logged.csv"')
    assert Config(**read_config_file(path)).run.data == str(tmp_path / "sub" / "logged.csv")


def test_a_new_distortion_does_not_keep_the_old_measure():
    cautious = Config(agent={"risk_distortion": "cvar"}).to_dict()
    config = parse_settings(["--agent.risk-distortion", "wang"], cautious, "", "")
    assert config.agent.risk_measure == -0.75


def test_data_is_used_under_the_settings_of_a_run_that_had_none():
    agent = Config(**Config(agent="sac").to_dict() | {"data": "logged.npz"}).agent
    assert agent.offline_updates >= 10_000 and agent.data_share == 0.5


def test_another_sample_time_keeps_the_length_of_a_flight():
    assert Config(env=Config().env.amended({"dt": 0.005})).env.number_time_steps == 3200


def test_another_name_or_other_rules_bring_their_own_settings():
    stored = Config(agent="naf").to_dict()
    config = Config(**overlay(stored, {"agent": "per-naf2", "env": {"rules": "recorded"}}))
    assert config.agent.twin and config.agent.prioritised and config.env.action_scale == 1e-3


def test_one_value_will_do_for_a_list():
    assert Config(agent="naf", env={"dead_monitors": 3}).env.dead_monitors == (3,)


def test_a_trials_evaluations_are_spread_over_its_budget_unless_their_interval_is_given():
    short = Config(agent="ppo", num_envs=10, total_steps=30_000)
    assert short.evaluated_over_its_budget().run.eval_every == 1500
    assert short.replace(eval_every=70).evaluated_over_its_budget().run.eval_every == 70


@pytest.mark.parametrize(
    ("agent", "name"), [("dsac", "b747"), ("naf", "awake"), ("pesfa", "four-rooms")]
)
def test_one_of_our_environments_has_the_same_settings_as_an_object_and_by_name(agent, name):
    by_name, as_object = Config(agent, name), Config(agent, envs_jax.make(name))
    assert (as_object.agent, as_object.run) == (by_name.agent, by_name.run)
    assert as_object.amended(seed=1).env_object is as_object.env_object


def test_that_an_environment_is_a_simulator_is_not_handed_on_to_another():
    stored = Config("sac", "gymnasium:one:Model-v0", simulator=True).to_dict()
    assert Config(**overlay(stored, {"env": "gymnasium:other:Rig-v0"})).on_real_machine
