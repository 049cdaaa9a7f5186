# Every target sets up .venv itself. Choose an interpreter with `make PYTHON=python3.12 ...`.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
COMPOSE := .venv/compose/bin/docker-compose
# Without bytecode, every process would compile vLLM's imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo lab test lint figures engine-options constraints

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 13) else \
		"genesis-lab needs Python 3.11 or 3.12. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt -e '.[lab,dev]'
	touch $@

# Its parser checks the files that we generate. Without micromamba the tests look for Docker's own.
$(COMPOSE): | $(READY)
	-micromamba create --yes --quiet --prefix $(CURDIR)/.venv/compose --channel conda-forge docker-compose

demo: $(READY)
	$(BIN)/genesis-lab run quickstart

lab: $(READY)
	$(BIN)/jupyter lab --ip 127.0.0.1 notebooks

test: lint $(COMPOSE)
	$(BIN)/pytest -n 2 --dist loadfile --nbval --nbval-current-env --durations=10 notebooks tests

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Everything that is derived from data/.
figures: $(READY)
	$(BIN)/python -m scripts.export_recorded
	$(BIN)/jupyter nbconvert --execute --inplace --ExecutePreprocessor.record_timing=False \
		notebooks/*.ipynb

engine-options: $(READY)
	VLLM_TARGET_DEVICE=cpu VLLM_LOGGING_LEVEL=ERROR TRITON_INTERPRET=1 CUDA_VISIBLE_DEVICES= \
		$(BIN)/python -m genesis_lab.overlay.engine_options > genesis_lab/server/engine_options.json

constraints:
	$(BIN)/uv pip freeze --python $(BIN)/python --exclude-editable --exclude pip \
		--exclude setuptools > constraints.txt
