"""The shipped conformance suite, on our agents and on those of docs/extending.md."""

import sys
import types
from typing import ClassVar

from jaxrl_flight.config.registry import all_agents
from jaxrl_flight.testing import AgentConformance
from tests.support import documented_agents

sys.modules["documented_agents"] = module = types.ModuleType("documented_agents")
exec(documented_agents(), vars(module))

LEARNS = True


class TestEveryAgent(AgentConformance):
    agents = tuple(name for name in all_agents() if "pesfa" not in name)
    must_saturate = True


class TestPesfa(AgentConformance):
    """Its values also follow the policy's embedding, which moves as ties are broken."""

    agents = ("pesfa", "on-policy-pesfa")
    settings: ClassVar = {"decay_updates": 4000, "batch_size": 64, "num_probes": 32}
