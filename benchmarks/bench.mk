# The peers get an environment of their own, so that their pins never disturb .venv.
BENCH_PYTHON := .venv-bench/bin/python

.PHONY: bench bench-peers bench-profiling bench-hooks bench-detection bench-cost bench-findings bench-startup bench-traces bench-viewers bench-diagnosis bench-alerts bench-comparison bench-gate bench-scale

# One after the other, also under make -j, and all of them even if one misses a target.
bench:
	@status=0; for part in peers profiling hooks detection cost findings startup traces viewers diagnosis alerts comparison gate scale; do $(MAKE) -s bench-$$part || status=1; done; exit $$status

bench-peers: .venv-bench/.installed install
	@$(BENCH_PYTHON) -m benchmarks $(ARGS)

bench-profiling bench-hooks bench-viewers bench-diagnosis bench-alerts bench-comparison: bench-%: install
	@$(BIN)/python -m benchmarks.$*

bench-gate bench-startup bench-detection bench-findings: bench-%: install
	@$(BIN)/python -m benchmarks.$* $(ARGS)

bench-cost: .venv-bench/.installed install
	@$(BIN)/python -m benchmarks.cost $(ARGS)

bench-traces: .venv-bench/.installed
	@$(BENCH_PYTHON) -m benchmarks.traces $(ARGS)

bench-scale: .venv-servers/.installed .venv-fleet/.installed
	@.venv-fleet/bin/python -m benchmarks.scale $(ARGS)

$(BENCH_PYTHON):
	$(PYTHON) -m venv .venv-bench

.venv-bench/.installed: pyproject.toml benchmarks/requirements.txt | $(BENCH_PYTHON)
	@echo "Installing into .venv-bench; the first time, this takes a few minutes."
	$(BENCH_PYTHON) -m pip install --quiet --disable-pip-version-check -r benchmarks/requirements.txt
	@touch $@
