"""The tracking task: a plant, an actuator, a reference and a reward, each replaceable alone."""
