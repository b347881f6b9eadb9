import gc
import os
import tempfile
from importlib.metadata import version

import hypothesis
import pytest

from jaxrl_flight.cli import GC_THRESHOLD

# Compilation is most of the suite's time, and these halve it.
QUICK_COMPILER = "--xla_cpu_parallel_codegen_split_count=1 --xla_backend_optimization_level=1"
if version("jaxlib").startswith("0.10."):  # later ones abort on this flag
    QUICK_COMPILER += " --xla_cpu_use_fusion_emitters=false"

# BLAS threads spin while they wait, on a core that another worker needs. Source locations slow
# every lowering. And glibc would hand memory back to the kernel only to fault it in again.
QUICK_PROCESSES = {
    "OPENBLAS_NUM_THREADS": "1",
    "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0",
    "JAX_INCLUDE_FULL_TRACEBACKS_IN_LOCATIONS": "0",
    "MALLOC_TOP_PAD_": str(2**26),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
}

LONG_FILES = {
    f"test_{name}.py"
    for name in (
        "api",
        "cluster",
        "conformance",
        "docs",
        "flight",
        "own_plant",
        "stored_runs",
        "train",
    )
}

# The same examples every time. An example's first call compiles, so there is no deadline.
hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40
)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    """Tests and the commands that they start share compiled programs, but not with the user."""
    gc.set_threshold(GC_THRESHOLD)
    if "PYTEST_XDIST_WORKER" not in os.environ:
        cache = tempfile.TemporaryDirectory(prefix="jaxrl-flight-tests-")
        config.add_cleanup(cache.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
        os.environ["JAX_NUM_CPU_DEVICES"] = "2"
        os.environ.update(QUICK_PROCESSES)
        os.environ["XLA_FLAGS"] = f"{QUICK_COMPILER} {os.environ.get('XLA_FLAGS', '')}"


def pytest_collection_modifyitems(items):
    """A long file that came last would leave the other worker idle."""
    items.sort(key=lambda item: item.path.name not in LONG_FILES)


@pytest.fixture(autouse=True, scope="module")
def _compile_quickly(request):
    """Most tests spend their time compiling. A module that trains at length sets LEARNS."""
    import jax

    quick = not getattr(request.module, "LEARNS", False)
    jax.config.update("jax_disable_most_optimizations", quick)
    gc.freeze()  # what earlier modules left in JAX's caches need not be searched for garbage


@pytest.fixture(autouse=True)
def _away_from_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
