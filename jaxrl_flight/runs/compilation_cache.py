"""Keep compiled programs between launches."""

import jax
import platformdirs

MAX_BYTES = 2**30


def enable_compilation_cache() -> None:
    """Use the user's cache folder, unless JAX_COMPILATION_CACHE_DIR names another."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("jaxrl-flight"))
        jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
