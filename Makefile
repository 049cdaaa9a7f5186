# Every target sets up .venv itself. Choose an interpreter with `make PYTHON=python3.12 ...`.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
PROGRAMS := .venv/compose/bin/redis-server
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder --durations=10
# Without bytecode, every process would compile vLLM's imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo lab test test-slow test-all lint figures vllm engine-options constraints

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 13) else \
		"genesis-lab needs Python 3.11 or 3.12. Try: make PYTHON=python3.12")'
	test -e $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt -e '.[lab,dev]'
	touch $@

# Compose's parser checks the files that we generate, and P41 is tested on a real Redis.
# Without micromamba the tests look for both on the PATH.
$(PROGRAMS): | $(READY)
	-micromamba create --yes --quiet --prefix $(CURDIR)/.venv/compose --channel conda-forge \
		docker-compose redis-server

demo: $(READY)
	$(BIN)/genesis-lab run quickstart

lab: $(READY)
	$(BIN)/jupyter lab --ip 127.0.0.1 notebooks

test: lint $(PROGRAMS)
	$(PYTEST) -m "not slow" --nbval --nbval-current-env notebooks tests

test-slow: $(PROGRAMS)
	$(PYTEST) -m slow tests

test-all: test test-slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Everything that is derived from data/.
figures: $(READY)
	$(BIN)/python -m scripts.export_recorded
	$(BIN)/python -m scripts.patch_reference
	$(BIN)/jupyter nbconvert --execute --inplace --ExecutePreprocessor.record_timing=False \
		--ExecutePreprocessor.store_widget_state=False notebooks/*.ipynb
	$(BIN)/jupyter nbconvert --to notebook --inplace --TagRemovePreprocessor.enabled=True \
		--TagRemovePreprocessor.remove_all_outputs_tags=not-stored notebooks/explore_patch.ipynb

# Moves to another release of vLLM. Then read vllm-review.diff, mend the patches, and test.
vllm: $(READY)
	@test -n "$(VERSION)" || { echo "Name the release: make vllm VERSION=0.36.0"; exit 2; }
	$(BIN)/python -m scripts.fingerprints $(VERSION) > vllm-review.diff
	@head -n 1 vllm-review.diff
	sed -i 's/"vllm==[^"]*"/"vllm==$(VERSION)"/' pyproject.toml
	$(BIN)/uv pip install --quiet --python $(BIN)/python -e '.[lab,dev]'
	$(MAKE) constraints
	touch $(READY)
	$(MAKE) engine-options
	$(BIN)/python -m scripts.fingerprints

engine-options: $(READY)
	VLLM_TARGET_DEVICE=cpu VLLM_LOGGING_LEVEL=ERROR TRITON_INTERPRET=1 CUDA_VISIBLE_DEVICES= \
		$(BIN)/python -m genesis_lab.overlay.engine_options > genesis_lab/server/engine_options.json

constraints:
	$(BIN)/uv pip freeze --python $(BIN)/python --exclude-editable --exclude pip \
		--exclude setuptools > constraints.txt
