PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
LOWEST := build/lowest
# Between them these call every dependency.
LOWEST_TESTS ?= tests/solver/test_solve.py tests/solver/test_rules.py tests/models/training \
	tests/models/postclick/test_ranker.py tests/ops/cli/test_run.py tests/ops/cli/test_solve.py \
	tests/ops/cli/test_check.py tests/ops/files/test_formats.py tests/ops/backtest/test_backtest.py \
	tests/streams/kafka/test_topics.py tests/streams/test_embedded.py tests/ops/files/catalogue/test_workbooks.py \
	tests/streams/admin/test_promotions.py::test_two_editors_cannot_overwrite_each_other_unknowingly \
	tests/streams/services/test_shelf.py::test_one_port_serves_windows_metrics_and_a_true_description

.PHONY: install demo console screenshot test test-broker test-rest test-lowest lint constraints

install: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/combk demo

console: $(READY)
	$(BIN)/combk console --demo --open

screenshot: $(READY)
	$(BIN)/python -m docs.screenshot

# The broker tests mostly wait, so the others run beside them, and give way.
test: $(READY)
	$(MAKE) --jobs 2 --keep-going --output-sync --no-print-directory test-broker test-rest

test-broker: $(READY)
	$(BIN)/pytest -m broker --durations 10

test-rest: $(READY)
	.ci/tools axe
	nice -n 5 $(BIN)/pytest -m "not broker" --durations 10

# The oldest releases that pyproject.toml allows. Each numba needs a cache of its own.
test-lowest: $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[als,ranker]'
	$(BIN)/uv pip install --quiet --python $(LOWEST) $$(grep -E '^(hypothesis|jsonschema|psutil|pytest|pytest-timeout)==' constraints.txt)
	NUMBA_CACHE_DIR=$(CURDIR)/$(LOWEST)/numba $(LOWEST)/bin/pytest $(LOWEST_TESTS) $(ARGS)

# mypy cannot follow setuptools' package-dir, so it reads the four folders through links.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing/combk
	for name in solver models streams ops; do ln -sfn ../../../$$name build/typing/combk/$$name; done
	$(BIN)/mypy -p combk

bench-solver: $(READY)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks.solver $(ARGS)

bench-loop: $(READY)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable '.[bench-loop]'
	$(BIN)/python -m benchmarks.loop $(ARGS)

bench-%: $(READY)
	$(BIN)/python -m benchmarks.$* $(ARGS)

# Records the versions in .venv as the tested ones.
constraints:
	$(BIN)/uv pip freeze --quiet --python $(BIN)/python --exclude-editable --exclude pip > constraints.txt
