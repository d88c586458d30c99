# make demo   install into .venv and run the README's example
# make test   install into .venv and run the tests
# make lint   ruff, mypy, import-linter and clang-format;  make format  applies the formatters
# make docs   write docs/parameters.md from the stage classes
# make wheel  build one wheel for all supported GPUs, into dist/
# make oldest run the tests on the oldest dependencies that pyproject.toml allows
# make triton test the exported repositories in a real Triton server
# make stubs  write the native modules' type stubs from the bindings
#
# Where there is an NVIDIA driver, these build the CUDA backend and install CuPy and nvForest.
# CUDA=1 does that without a GPU too, and CUDA=0 never does.

PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
CUDA ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo 1 || echo 0)

# Packages are compiled as they are first imported, which must not happen anew in every process.
unexport PYTHONDONTWRITEBYTECODE

VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile
NATIVE := $(shell find csrc -type f)
FORMATTED := $(shell find csrc tests -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh' -o -name '*.h')

ifeq ($(CUDA),1)
BUILT := $(VENV)/built-cuda
PACKAGE := '.[cuda,fil,nccl]' --config-settings=cmake.define.TREEMILL_CUDA=ON
# CuPy and nvForest are built for CUDA 13, so an older nvcc counts as none.
ifeq ($(shell nvcc --version 2>/dev/null | grep 'release 13'),)
export TREEMILL_FETCH_NVCC := 1
endif
else
BUILT := $(VENV)/built-cpu
PACKAGE := . --config-settings=cmake.define.TREEMILL_CUDA=OFF
endif

.PHONY: demo test emulate sanitize triton lint format docs stubs wheel oldest install clean

demo: $(BUILT)
	$(BIN)/treemill run examples/flights.yaml
	$(BIN)/python examples/predict.py

test: $(BUILT) $(VENV)/group-test
	$(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=loadfile

emulate: $(BUILT) $(VENV)/group-test
	PYTHON=$(BIN)/python .ci/emulate

sanitize: $(BUILT) $(VENV)/group-test
	PYTHON=$(BIN)/python .ci/sanitize

triton: $(BUILT) $(VENV)/group-test
	PYTHON=$(BIN)/python .ci/triton

lint: $(BUILT) $(VENV)/group-test $(VENV)/group-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	@echo clang-format && $(BIN)/clang-format --dry-run --Werror $(FORMATTED)

format: $(VENV)/group-lint
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format
	@echo clang-format && $(BIN)/clang-format -i $(FORMATTED)

docs: $(BUILT)
	$(BIN)/python docs/generate_parameters.py

stubs: $(BUILT) $(VENV)/group-lint
	$(BIN)/python csrc/python/write_stubs.py
	$(BIN)/ruff check --fix-only --quiet src/treemill/*.pyi
	$(BIN)/ruff format src/treemill/*.pyi

wheel: $(VENV)/group-release
	PYTHON=$(abspath $(BIN))/python .ci/wheel

oldest: $(VENV)/group-release
	PYTHON=$(BIN)/python .ci/oldest

install: $(BUILT)

clean:
	rm -rf $(VENV) build dist examples/out examples/tables

$(VENV)/ready:
	$(if $(PYTHON),,$(error treemill needs Python 3.11 or newer; name one with PYTHON=path))
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) 'pip>=25.1'
	@touch $@

$(BUILT): $(VENV)/ready pyproject.toml CMakeLists.txt $(NATIVE)
	@echo "Installing and compiling treemill, which takes a few minutes."
	@rm -f $(VENV)/built-*
	$(INSTALL) --editable $(PACKAGE)
	@touch $@

$(VENV)/group-%: $(VENV)/ready pyproject.toml
	$(INSTALL) --group $*
	@touch $@
