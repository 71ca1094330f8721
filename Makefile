VERSION := $(shell cat .python-version)
BIN := .venv/bin
export DO_NOT_TRACK := 1

.PHONY: demo test test-pipeline test-rest test-slow lint browser seaweedfs docs

demo: .venv/installed
	$(BIN)/recpipe demo

# Two halves side by side, a core each. The first has the tests that share a Prefect server.
test: .venv/installed browser
	$(MAKE) -j2 test-pipeline test-rest

test-pipeline test-rest: export OMP_NUM_THREADS := 1
test-pipeline: .venv/installed seaweedfs
	$(BIN)/pytest -q tests/pipeline

test-rest: lint
	$(BIN)/pytest -q --ignore tests/pipeline

test-slow: .venv/installed seaweedfs
	$(BIN)/pytest -q -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The report's tests open it in Chromium. Only root can install that; anyone else is told how.
browser:
	@command -v chromium >/dev/null || { [ "$$(id -u)" = 0 ] && apt-get update -qq \
		&& apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core; } \
		|| echo "The browser tests will be skipped. To run them: sudo apt-get install chromium"

# The tests of S3 start this server on loopback.
seaweedfs: .venv/installed
	@command -v weed >/dev/null || [ -x .venv/seaweedfs/bin/weed ] || { command -v micromamba >/dev/null \
		&& micromamba create -q -y -p "$(CURDIR)/.venv/seaweedfs" --override-channels -c conda-forge seaweedfs; } \
		|| echo "The S3 and Dask tests will be skipped. To run them, install micromamba, or put SeaweedFS's weed on PATH"

docs: .venv/installed
	$(BIN)/python docs/reference/make_settings.py > docs/reference/settings.md

# A virtual environment of another Python version is replaced.
.venv/installed: pyproject.toml .python-version
	@python=$$(scripts/find-python $(VERSION) $(PYTHON)) && { $(BIN)/python -V 2>/dev/null | grep -qF ' $(VERSION).' \
		|| "$$python" -m venv --clear .venv; }
	$(BIN)/pip install -q -e '.[dev]'
	touch $@
