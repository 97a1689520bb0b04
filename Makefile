PYTHON ?= python3
BIN := .venv/bin
PEERS := $(patsubst %/package.json,%/node_modules/.installed,$(wildcard conformance/peers/packages/*/package.json))

.PHONY: demo test lint conformance peers fuzz bench soak

demo: .venv/product
	$(BIN)/trunkline demo

test: .venv/dev
	$(BIN)/pytest -q -n 3 --dist worksteal -m "not full"

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

# The official MCP suite, outside clients and servers, and the slower tests. Needs Node 22 or later,
# Chromium, PostgreSQL, PgBouncer, nginx, tinyproxy, microsocks and nss_wrapper.
conformance: .venv/dev conformance/node_modules/.installed conformance/.venv/installed peers
	$(BIN)/pytest -q -n 3 --dist worksteal --timeout 400 -m full conformance tests

# The real MCP hosts and ACP agents, 2 GB in all. Each has a folder, so that they install side by side.
peers:
	@$(MAKE) -s -j $(PEERS)

conformance/peers/packages/%/node_modules/.installed: conformance/peers/packages/%/package.json
	cd $(<D) && npm install --ignore-scripts --no-package-lock --no-audit --no-fund
	touch $@

# Five minutes for each of the nine harnesses. Findings and corpora are kept in .fuzz/.
fuzz: .venv/dev
	$(BIN)/pip install -q -c constraints.txt -e '.[fuzz]'
	$(BIN)/python -m conformance.fuzz

# Needs Linux, Node 22 or later and PostgreSQL. ARGS go to the harness: make bench ARGS="stdio --rounds 3".
bench: .venv/dev conformance/bench/node_modules/.installed conformance/node_modules/.installed \
		conformance/.venv/installed conformance/peers/packages/servers/node_modules/.installed \
		conformance/bench/.venv/fastmcp/installed conformance/bench/.venv/mcp-proxy/installed
	$(BIN)/python -m conformance.bench $(ARGS)

conformance/bench/node_modules/.installed: conformance/bench/package.json
	cd conformance/bench && npm install --no-package-lock --no-audit --no-fund
	touch $@

# A virtualenv for each rival, since they need different major versions of the MCP SDK.
conformance/bench/.venv/%/installed: conformance/bench/requirements/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -r $<
	touch $@

# `make conformance` runs the same test at a small size.
soak: .venv/dev
	SOAK_CALLS=1000000 SOAK_SESSIONS=2000 $(BIN)/pytest -q -s --timeout 3600 conformance/test_soak.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/product: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@ .venv/product

conformance/node_modules/.installed: conformance/package.json
	cd conformance && npm install --no-package-lock --no-audit --no-fund
	touch $@

# A virtualenv of its own, so that a server's dependencies never constrain ours.
conformance/.venv/installed: conformance/requirements.txt
	$(PYTHON) -m venv conformance/.venv
	conformance/.venv/bin/pip install -q -r $<
	touch $@
