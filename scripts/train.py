"""Train an agent: the same as `jaxrl-flight train`."""

import sys

from jaxrl_flight.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
