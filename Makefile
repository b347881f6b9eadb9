PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test lint docs install-check

train: .venv
	$(BIN)/python scripts/train.py --agent dsac --num-envs 4096

test: .venv
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv
	$(BIN)/python scripts/api_reference.py > docs/api.md

install-check:
	$(PYTHON) scripts/checks/install.py

# Dated in the past until the install is whole, so that one that failed is tried again.
# An editable install compiles no bytecode, which a launch that may not write any would do each time.
.venv: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	touch -t 200001010000 .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[aircraft,brax,hdf5,hub,onnx,tensorboard,tune,twiss,wandb,dev]"
	$(BIN)/python -m compileall -q envs_jax jaxrl_flight
	touch .venv
