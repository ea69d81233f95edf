# The version in .python-version if it is installed, otherwise a later one. The fallbacks run outside the repository,
# because pyenv rejects every command where .python-version names a missing version.
PRINT_EXECUTABLE := -c 'import sys; print(sys.executable)' 2>/dev/null
PYTHON ?= $(shell python$$(cat .python-version) $(PRINT_EXECUTABLE) || \
	{ cd / && { python3.15 $(PRINT_EXECUTABLE) || python3 $(PRINT_EXECUTABLE); }; })
BIN := .venv/bin
PROTOC := $(BIN)/python -m grpc_tools.protoc -I proto proto/shapedex_proto/v1/*.proto

.PHONY: demo test test-vision test-wine test-examples lint stubs docs benchmark

demo: .venv/.installed
	$(BIN)/shapedex demo

test: .venv/.installed-test
	$(BIN)/pytest -n auto --dist loadgroup --ignore tests/vision

# In an environment of its own, because the extra changes how images are segmented.
test-vision: .venv-vision/.installed
	.venv-vision/bin/pytest tests/vision

test-examples: .venv/.installed-test
	cd examples/node && npm install --no-audit --no-fund --loglevel=error
	$(BIN)/pytest examples

# Not part of CI. The script lists what it requires.
test-wine: .venv/pyvenv.cfg
	$(BIN)/pip install --quiet uv
	PATH="$(abspath $(BIN)):$$PATH" tests/run_under_wine.sh

lint: .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint proto
	cd client && npm install --no-audit --no-fund --loglevel=error && npm run --silent lint
	grep -qx "FROM python:$$(cat .python-version)-slim" deploy/Dockerfile
	output=$$(mktemp -d) && $(PROTOC) --python_out=$$output --pyi_out=$$output && \
		diff -r -x '*.proto' -x '__*' $$output/shapedex_proto/v1 proto/shapedex_proto/v1 || \
		{ echo "The stubs are stale: run 'make stubs'."; exit 1; }

benchmark: .venv/.installed
	$(BIN)/python benchmarks/headline.py

docs: .venv/.installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . site
	@echo "Open site/docs/index.html"

stubs: .venv/.installed-lint
	$(PROTOC) --python_out=proto --pyi_out=proto

.venv/pyvenv.cfg: .python-version
	"$(PYTHON)" -m venv --clear .venv

.venv/.installed: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-%: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

.venv-vision/.installed: pyproject.toml .python-version
	"$(PYTHON)" -m venv .venv-vision
	.venv-vision/bin/pip install --quiet --no-compile --editable '.[vision,cluster]' playwright pytest
	touch $@
