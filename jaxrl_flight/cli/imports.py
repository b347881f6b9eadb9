"""`--import MODULE`, which every command takes."""

import argparse
from collections.abc import Sequence

from envs_jax import InputError
from envs_jax.importing import import_named

# Kept so that the commands that we suggest work too.
imported_modules: list[str] = []


def import_modules(arguments: Sequence[str]) -> list[str]:
    """Import what `arguments` asks for, and return the others."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--import", dest="modules", action="append", default=[])
    try:
        options, rest = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise InputError(str(error)) from None
    imported_modules[:] = options.modules
    for module in imported_modules:
        import_named(module)
    return rest
