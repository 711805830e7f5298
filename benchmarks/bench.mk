# The peers get an environment of their own, so that their pins never disturb .venv.
BENCH_PYTHON := .venv-bench/bin/python

.PHONY: bench

bench: .venv-bench/.installed
	@$(BENCH_PYTHON) -m benchmarks $(ARGS)

$(BENCH_PYTHON):
	$(PYTHON) -m venv .venv-bench

.venv-bench/.installed: pyproject.toml benchmarks/requirements.txt | $(BENCH_PYTHON)
	@echo "Installing into .venv-bench; the first time, this takes a few minutes."
	$(BENCH_PYTHON) -m pip install --quiet --disable-pip-version-check -r benchmarks/requirements.txt
	@touch $@
