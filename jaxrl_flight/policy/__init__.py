"""From a raw observation to an action in the units of the environment."""
