"""An argparse parser whose complaints are one line, like all others about bad input."""

import argparse
from typing import NoReturn

from envs_jax import InputError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)
