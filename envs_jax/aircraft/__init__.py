"""JSBSim's aircraft files as pure JAX models, and the task of flying them. See docs/aircraft.md."""

from envs_jax.aircraft.linearisation import LinearAircraft
from envs_jax.aircraft.model import Aircraft, load_aircraft
from envs_jax.aircraft.trim import TrimError

__all__ = ["Aircraft", "LinearAircraft", "TrimError", "load_aircraft"]
