# Each target sets up what it needs in .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
BUNDLES := plant_sim/stillwell_sim/bundles
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo test slow lint benchmark networks localizer bundles

demo: .venv/has-demo
	$(BIN)/stillwell demo $(ARGS)

test: .venv/has-dev .venv/peers .venv/axe
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

slow: .venv/has-dev .venv/axe
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m slow $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/has-dev
	$(BIN)/python tests/benchmarks/speed.py $(ARGS)

networks: .venv/has-dev
	$(BIN)/stillwell networks --out daemon/stillwell/networks

localizer: .venv/has-dev
	$(BIN)/stillwell networks --learned --out training/stillwell_training/shipped

bundles: .venv/has-dev
	$(BIN)/stillwell train --plant tanks --out $(BUNDLES)/tanks
	$(BIN)/stillwell train --plant platoon --out $(BUNDLES)/platoon
	$(BIN)/stillwell advise $(BUNDLES)/platoon $(BUNDLES)/platoon-costs.toml --out $(BUNDLES)/platoon-policy.json

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-demo: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[demo,epanet]'
	touch $@

.venv/has-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[demo,epanet,opcua,train,dev]'
	touch $@ .venv/has-demo

# pysparkplug needs an older paho, so the tests run it as a process of its own.
.venv/peers: | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-warn-conflicts --target $@ pysparkplug==0.6.1

# It checks that the pages are accessible. Without npm, that test is skipped.
.venv/axe: | $(BIN)/pip
	! command -v npm >/dev/null || npm install --silent --prefix $@ axe-core@4.14.1
