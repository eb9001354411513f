PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
INSTALLED := .venv/installed

export TPUFLOW_HOME ?= $(CURDIR)/.tpuflow
# Without cached bytecode, every Airflow task would take seconds longer to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-bisect demo-vllm up fast fast-tests test pytest chaos soak bench docs lint lock

demo: $(INSTALLED)
	@$(BIN)/tpuflow demo

demo-bisect: $(INSTALLED)
	@$(BIN)/tpuflow demo --bisect

demo-vllm: $(INSTALLED) .venv-vllm/installed
	@$(BIN)/python -m tpuflow.demo.vllm_benchmark .venv-vllm

up: $(INSTALLED)
	@$(BIN)/tpuflow up $(if $(PORT),--port $(PORT))

fast: $(INSTALLED)
	@$(MAKE) --no-print-directory --jobs 2 --output-sync lint fast-tests

fast-tests: $(INSTALLED)
	$(BIN)/pytest --fast --quiet --numprocesses 2 --dist worksteal

test: lint pytest

# Three processes keep two cores busy, since tests often wait.
pytest: $(INSTALLED)
	$(BIN)/pytest --numprocesses 3 --dist loadgroup --durations 15

chaos: $(INSTALLED)
	$(BIN)/python -m tests.chaos

soak: $(INSTALLED)
	$(BIN)/python -m tests.simulation.soak $(SOAK)

bench: $(INSTALLED)
	PATH="$$PATH:$(CURDIR)/.tools/envs/kubernetes/bin:$(CURDIR)/.tools/envs/gcloud/bin" \
		$(BIN)/python -m benchmarks

docs: $(INSTALLED)
	$(BIN)/python -m tests.docs.generate

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group demo --group test \
		--universal --python-version 3.11 --no-header --no-annotate --output-file requirements.txt

$(INSTALLED): requirements.txt pyproject.toml | $(BIN)/uv
	@echo "Installing into .venv"
	@$(BIN)/uv pip install --quiet --python $(BIN)/python -r requirements.txt
	@$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --no-build-isolation --editable .
	@# Emulated workers cannot write bytecode, so JAX gets it here.
	@$(BIN)/python -c 'import jax'
	@touch $@

# Made from tpuflow's own Python, as emulated workers may not see another.
.venv-vllm/installed: include/vllm-demo/install.sh include/vllm-demo/requirements.txt | $(BIN)/uv
	@echo "Installing vLLM's client and a CPU server into .venv-vllm (up to 5 GB)"
	@include/vllm-demo/install.sh $(BIN)/python .venv-vllm
	@touch $@

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv==0.13.15
