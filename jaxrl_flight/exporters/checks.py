"""Run an export beside the policy: on ordinary readings, on nudged ones and on faulty ones.

Observations are arrays of shape [step, episode, entry].
"""

from typing import NamedTuple

import numpy as np

from jaxrl_flight.exporters.flat_policy import FlatPolicy
from jaxrl_flight.exporters.formats import Runner
from jaxrl_flight.exporters.guard import invalid_action
from jaxrl_flight.runs.errors import RunFailed

TOLERANCE = 1e-5
# Rounding can tip a choice between two actions of all but equal value.
MAX_OTHER_CHOICES = 1e-3
NUDGED_STEPS = 8
# How many times the effect of its inputs' last bits the sums of one step may leave in a memory.
MEMORY_ROUNDINGS = 16
# Where readings are of size 1 or more, what rounding leaves of a zero in double precision.
ROUNDOFF = 1e-13
NEGLIGIBLE_CHANGE = 1e-6
# Fractions of the action's range: one that a comparison cannot miss, and one that moves a machine.
VISIBLE_ACTION_CHANGE, LARGE_ACTION_CHANGE = 1e-3, 0.05


class Agreement(NamedTuple):
    """How closely an export's actions match the original policy's, over the test observations."""

    observations: int
    worst: float
    """The largest difference as a fraction of the action range, or the discrete mismatch rate."""


def check(
    policy: FlatPolicy, exported: Runner, observations: np.ndarray, is_table: bool = False
) -> Agreement:
    """Check an exported policy against the original, and raise RunFailed at the first failure.

    The actions must agree on `observations`, also with each entry perturbed in turn, and the export
    must flag invalid inputs. The policy must not be highly sensitive to an entry that is constant.

    Args:
        observations: Flattened observations, as [step, episode, entry].
        is_table: Skips the sensitivity test. A tabular policy knows only the observations that it
            has visited, so any perturbation may change its action.

    Returns:
        The agreement on the unperturbed observations.
    """
    sample = observations[:: max(len(observations) // NUDGED_STEPS, 1)][:NUDGED_STEPS]
    constant = _constant_sensors(policy, observations)
    if not is_table:
        _check_sensitivity(policy, sample, constant)
    agreement = compare(policy, exported, observations)
    # To a policy with memory, skipped steps are jumps that take its state far beyond any real one.
    steps = observations if policy.memory_size else sample
    for entry in range(policy.observation_size):
        if entry in constant:
            change = _visible_change(policy, sample, entry, constant[entry])
            nudged = _nudged(steps, entry, change)
        else:
            nudged = _stirred(policy, steps, entry, observations[..., entry].std(dtype=float))
        compare(policy, exported, nudged, nudged_entry=entry)
    _check_faults(policy, exported, sample[0, 0])
    return agreement


def compare(
    policy: FlatPolicy, exported: Runner, observations: np.ndarray, nudged_entry: int | None = None
) -> Agreement:
    """Return how closely an export's actions match the policy's, or raise RunFailed.

    The tolerance is 1e-5 of the action range, or a mismatch in 0.1 % of discrete actions.

    Recorded observations do not react to the actions, so a policy that integrates, or is unstable
    by itself, adds up its rounding errors. If the actions drift apart, each step is made from the
    policy's own memory, and the export's next memory must then differ by rounding alone.

    Args:
        observations: Flattened observations, as [step, episode, entry].
        nudged_entry: The index of the entry that the caller perturbed, if any, for the message. One
            discrete mismatch is then always allowed.
    """
    ours, theirs = (_actions(policy, one, observations) for one in (policy.step_rows, exported))
    differences = _action_change(policy, ours, theirs)
    limit, where = MAX_OTHER_CHOICES if policy.spaces.discrete else TOLERANCE, ""
    if nudged_entry is not None:
        where = f" when {policy.sensor_name(nudged_entry)} is nudged"
        if policy.spaces.discrete:
            limit = max(limit, 1 / differences.size)
    if policy.memory_size and not _worst(policy, differences) <= limit:
        stepwise = _stepwise_differences(policy, exported, observations, nudged_entry is not None)
        differences = differences if stepwise is None else stepwise
    if not (worst := _worst(policy, differences)) <= limit:
        raise RunFailed(
            f"the export differs from the policy by {worst:.2g}{where}, above the limit of "
            f"{limit:g}. No file was written"
        )
    return Agreement(differences.size, worst)


def _worst(policy: FlatPolicy, differences: np.ndarray) -> float:
    return float(differences.mean() if policy.spaces.discrete else differences.max())


def _stepwise_differences(
    policy: FlatPolicy, exported: Runner, observations: np.ndarray, is_nudged: bool
) -> np.ndarray | None:
    """Those of the actions from the policy's own memory, or None if the next memories differ."""
    random, differences, errors, roundings = np.random.default_rng(0), [], [], []
    [memory] = _memories(policy, observations.shape[1], 0)
    for rows in observations:
        action, after = map(np.asarray, policy.step_rows(rows, memory))
        their_action, their_after = exported(rows, memory)
        changed = (_last_bit_changed(one, random) for one in (rows, memory))
        rounded_action, rounded = map(np.asarray, policy.step_rows(*changed))
        difference = _action_change(policy, action, their_action)
        # A nudge that no action answers winds the memory up, until its last bits move the action.
        if is_nudged and not policy.spaces.discrete:
            explained = MEMORY_ROUNDINGS * _action_change(policy, action, rounded_action).max()
            difference = np.maximum(0, difference - explained)
        differences.append(difference)
        errors.append(np.abs(their_after - after))
        roundings.append(np.abs(rounded - after) + np.spacing(np.abs(after)))
        memory = after
    error, rounding = (np.max(one, axis=(0, 1)) for one in (errors, roundings))
    return np.array(differences) if (error <= MEMORY_ROUNDINGS * rounding).all() else None


def _last_bit_changed(values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """With each moved to a neighbouring float. Whole numbers may be counts or choices, and stay."""
    towards = random.choice(np.array([-np.inf, np.inf], np.float32), values.shape)
    return np.where(values == np.round(values), values, np.nextafter(values, towards))


def _actions(policy: FlatPolicy, runner: Runner, observations: np.ndarray) -> np.ndarray:
    memories, actions = _memories(policy, observations.shape[1], 0), []
    for rows in observations:
        action, *memories = runner(rows, *memories)
        actions.append(np.asarray(action))
    return np.array(actions)


def _memories(policy: FlatPolicy, rows: int, value: float) -> list[np.ndarray]:
    size = policy.memory_size
    return [np.full((rows, size), value, np.float32)] if size else []


def _action_change(policy: FlatPolicy, actions: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each pair's largest difference as a fraction of the range. Another choice counts as 1."""
    spaces = policy.spaces
    if spaces.discrete:
        return (actions != others).any(axis=-1).astype(float)
    ranges = np.subtract(spaces.action_high, spaces.action_low)
    return (np.abs(actions - others) / np.where(ranges > 0, ranges, 1)).max(axis=-1)


def _constant_sensors(policy: FlatPolicy, observations: np.ndarray) -> dict[int, float]:
    """The continuous entries that move by rounding alone, each with a change that is negligible.

    Sizes are taken against the other readings where all are small, as they are in some units.
    """
    rows = observations.reshape(-1, policy.observation_size).astype(float)
    continuous = [
        entry
        for part, place in policy.layout
        if not part.categories
        for entry in range(place.start, place.stop)
    ]
    unit = min(np.abs(rows[:, continuous]).max(initial=0), 1) or 1
    changes = {}
    for entry in continuous:
        size = np.abs(rows[:, entry]).max()
        resolution = float(np.spacing(np.float32(size)))
        if size <= ROUNDOFF * unit:
            changes[entry] = NEGLIGIBLE_CHANGE * unit
        elif np.ptp(rows[:, entry]) <= resolution:
            changes[entry] = max(NEGLIGIBLE_CHANGE * min(size, 1), resolution)
    return changes


def _nudged(sample: np.ndarray, entry: int, change: float) -> np.ndarray:
    """With one entry moved up in every other episode, and down in the rest."""
    nudged = sample.copy()
    nudged[..., entry] += change * (-1) ** np.arange(sample.shape[1])
    return nudged


def _stirred(policy: FlatPolicy, sample: np.ndarray, entry: int, std: float) -> np.ndarray:
    """With a continuous entry moved by half its standard deviation, or a discrete one redrawn."""
    part = next(part for part, place in policy.layout if entry < place.stop)
    if not part.categories:
        return _nudged(sample, entry, std / 2)
    stirred, random = sample.copy(), np.random.default_rng(entry)
    stirred[..., entry] = part.first_category + random.integers(
        part.categories, size=sample.shape[:2]
    )
    return stirred


def _response(policy: FlatPolicy, sample: np.ndarray, entry: int, change: float) -> float:
    """How far a change of one entry moves the action, leaving out a rare jump as at a tie."""
    pair = sample, _nudged(sample, entry, change)
    before, after = (_actions(policy, policy.step_rows, one) for one in pair)
    return float(np.quantile(_action_change(policy, before, after), 0.9))


def _check_sensitivity(policy: FlatPolicy, sample: np.ndarray, constant: dict[int, float]) -> None:
    faults = []
    for entry, change in constant.items():
        if (moved := _response(policy, sample, entry, change)) > LARGE_ACTION_CHANGE:
            effect = f"commands {moved:.0%} of the action's range"
            if policy.spaces.discrete:
                effect = "gives another action"
            faults.append(f"a change of {change:.1g} in {policy.sensor_name(entry)} {effect}")
    if faults:
        raise RunFailed(
            f"{'; '.join(faults)}. Such a reading is constant in the policy's episodes but for "
            "rounding, and a real sensor's noise would drive the machine. Train again without "
            "it, or with its noise. No file was written"
        )


def _visible_change(policy: FlatPolicy, sample: np.ndarray, entry: int, negligible: float) -> float:
    """A change of a constant entry that shows in the action, if any of ordinary size does."""
    for change in negligible * 10.0 ** np.arange(1, 7):
        if _response(policy, sample, entry, change) > VISIBLE_ACTION_CHANGE:
            break
    return float(change)


def _check_faults(policy: FlatPolicy, exported: Runner, observation: np.ndarray) -> None:
    """Each entry in turn is given values that no working sensor gives, and then the memory is."""
    not_finite = [np.nan, np.inf, -np.inf]
    for part, place in policy.layout:
        values, first = list(not_finite), part.first_category
        if part.categories:
            values += [first - 1, first + 0.5, first + part.categories]
        for entry in range(place.start, place.stop):
            rows = np.tile(observation, (len(values), 1))
            rows[:, entry] = values
            memories = _memories(policy, len(rows), 0.25)
            _check_withheld(policy, exported, rows, memories, policy.sensor_name(entry))
    if policy.memory_size:
        for value in not_finite:
            memories = _memories(policy, 1, value)
            _check_withheld(policy, exported, observation[None], memories, "the memory")


def _check_withheld(
    policy: FlatPolicy, exported: Runner, rows: np.ndarray, memories: list[np.ndarray], name: str
) -> None:
    found = exported(rows, *memories)
    expected = [np.full(found[0].shape, invalid_action(policy.spaces)), *memories]
    if not all(np.array_equal(*pair, equal_nan=True) for pair in zip(found, expected, strict=True)):
        raise RunFailed(f"the export does not notice a faulty value of {name}. No file was written")
