"""The bands, faults and times by which the metrics in requirements are defined."""

# The last fraction of an episode, which counts as its steady state: 2 s on the B747. A step of
# the command or of a disturbance comes after as much of it.
TAIL = 1 / 8
# As a fraction of the step.
SETTLING_BAND = 0.05
# After a disturbance, as a fraction of the largest command.
RECOVERY_BAND = 0.02
# What disturbs a plant that declares no loads, as a fraction of each input's limit.
INPUT_OFFSET = 0.05
# Lost effect, offset as a fraction of the limit, and lost rate. The B747's offset is ±5°.
FAULTS: dict[str, list[tuple[float, ...]]] = {
    "half the effect lost": [(0.5, 0, 0)],
    "an offset of 20 % of the limit": [(0, 0.2, 0), (0, -0.2, 0)],
    "half the rate lost": [(0, 0, 0.5)],
}
# A mode counts as unstable if it grows e-fold within so many episodes.
E_FOLD_EPISODES = 10
# In a design's cost by default: of the commands' activity, beside the error.
ACTIVITY_WEIGHT = 0.004
