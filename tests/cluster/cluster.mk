# Two more environments, because kfp holds the providers back and Airflow 2 cannot stand beside Airflow 3.
CONDA ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))

test-cluster: browser .venv-servers/.installed .venv-fleet/.installed .venv-airflow2/.installed
	.venv-fleet/bin/pytest tests/cluster -n 2 --dist loadgroup $(ARGS)

# PostgreSQL refuses to run as root, and no other user may be able to enter root's clone.
.venv-servers/.installed:
	@test -n "$(CONDA)" || { echo "The servers come from conda-forge: put micromamba on PATH."; exit 1; }
	prefix="$(CURDIR)/.venv-servers" && rm -rf "$$prefix" && \
	if [ "$$(id -u)" = 0 ]; then \
		outside=$$(mktemp -d /tmp/mldiag-servers.XXXXXX) && chmod 755 $$outside && \
		prefix=$$outside/prefix && ln -s $$prefix .venv-servers; \
	fi && umask 022 && \
	$(CONDA) create --quiet --yes --prefix "$$prefix" --override-channels --channel conda-forge \
		etcd kubernetes-server minio-server postgresql redis-server
	@touch $@

.venv-fleet/.installed .venv-airflow2/.installed: .venv-%/.installed: pyproject.toml tests/cluster/requirements-%.txt | install
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-$*
	@$(UV) --python .venv-$*/bin/python -r tests/cluster/requirements-$*.txt
	@cp tests/support/quick_imports.pth .venv-$*/lib/python*/site-packages
	$(BIN)/uv pip check --quiet --python .venv-$*/bin/python
	@touch $@
