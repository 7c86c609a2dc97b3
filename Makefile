BIN := .venv/bin

PEER := .venv-blenderproc
PYTHON := $(BIN)/python
BUNDLE := build/gpu-bundle

.PHONY: setup demo test test-fast lint format docs bench bench-render bench-gpu

setup: .venv/installed
	@$(BIN)/earthshine doctor

demo: setup
	$(BIN)/earthshine demo

# tests/cuda runs on the GPU, if there is one. The other tests are for the CPU's defaults: a GPU
# changes the preset, and limits the number of training processes.
# The hub's client overflows on a timeout of over 24 days, which some mirrors' settings give it.
test: setup lint
	$(BIN)/pytest tests/cuda
	CUDA_VISIBLE_DEVICES= HF_HUB_ETAG_TIMEOUT=600 OMP_NUM_THREADS=1 \
		$(BIN)/pytest --numprocesses 2 --dist loadfile --ignore tests/cuda

test-fast: .venv/installed
	CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: .venv/installed
	$(BIN)/python docs/recipe_reference.py

bench: setup
	@$(BIN)/python benchmarks/commands.py $(ARGS)

bench-render: setup $(PEER)/installed
	@$(BIN)/python benchmarks/against_blenderproc.py $(PEER)/bin/python $(ARGS)

# With a copied bundle and `PYTHON=python3`, this needs no bpy and no network access.
bench-gpu: $(BUNDLE)/complete | $(if $(filter $(BIN)/python,$(PYTHON)),.venv/installed)
	@PYTHONPATH=.:$$PYTHONPATH $(PYTHON) benchmarks/gpu.py $(BUNDLE) $(ARGS)

$(BUNDLE)/complete:
	$(MAKE) .venv/installed
	$(BIN)/python benchmarks/gpu_bundle.py $(BUNDLE)
	@touch $@

# BlenderProc 2.8 needs Blender 4.2, whose bpy is built for Python 3.11.
$(PEER)/installed: benchmarks/blenderproc-requirements.txt
	python3.11 -m venv $(PEER)
	$(PEER)/bin/python -m pip install --quiet --requirement $<
	@touch $@

.venv/installed: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@

# Blender's bpy needs the Python in .python-version. uv finds that one, or else downloads it.
.venv/pyvenv.cfg: .python-version
	python3 -m venv .venv-uv
	.venv-uv/bin/python -m pip install --quiet uv
	.venv-uv/bin/uv venv --quiet --clear .venv
	$(BIN)/python -m ensurepip >/dev/null
