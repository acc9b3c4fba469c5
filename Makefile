PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# For `make wheels`: the GPU machine's Python, and the extras that it lacks.
GPU_PYTHON ?= 3.12
GPU_EXTRAS ?= server,cuda,vulkan,check
GPU_REPORT ?= gpu-report.md

.PHONY: demo test lint wheels gpu-check

demo: $(VENV)/runnable
	$(BIN)/tiletune tune 4096x4096x4096 --dtype bf16 --trans-b

test: lint
	tests/install_tools.sh $(CURDIR)/build/tools
	$(BIN)/pytest -n auto

# mypy and the import rules read a tree of links that is laid out as the installed package is.
lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/ns && mkdir -p build/ns/tiletune
	ln -sr src/tiletune/* service workers client search runtime kernels build/ns/tiletune/
	$(BIN)/mypy --strict build/ns/tiletune
	PYTHONPATH=build/ns $(BIN)/lint-imports --no-cache --no-logo

wheels: $(VENV)/runnable
	rm -rf wheelhouse
	$(BIN)/pip download --quiet --dest wheelhouse --only-binary=:all: --python-version $(GPU_PYTHON) \
	    $(foreach tag,2_28 2_27 2_24 2_17 2_12,--platform manylinux_$(tag)_x86_64) \
	    --platform manylinux2014_x86_64 --platform manylinux2010_x86_64 \
	    --constraint constraints.txt '.[$(GPU_EXTRAS)]'

gpu-check:
	$(PYTHON) benchmarks/gpu_check.py --report $(GPU_REPORT)

$(VENV)/runnable: EXTRAS := server,cuda
$(VENV)/installed: EXTRAS := server,cuda,volta,vulkan,check,test,lint
$(VENV)/runnable $(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $(VENV)/runnable $@
