PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
HAS_GPU := $(shell nvidia-smi -L 2>/dev/null | grep -c '^GPU')
# The server's build of onnxruntime: cpu or gpu. To change it, remove $(VENV) first.
RUNTIME ?= $(if $(filter 0,$(HAS_GPU)),cpu,gpu)

.PHONY: install quickstart test lint starter-models

install: $(VENV)/.installed

quickstart: install
	$(BIN)/python -m agent.quickstart

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

starter-models: install
	$(BIN)/python -m agent.demos generate --game breakout --out runs/starter/demos --steps 200000
	$(BIN)/python -m agent.fit_reward --demos runs/starter/demos --out runs/starter/reward --resume
	$(BIN)/python -m agent.pretrain --demos runs/starter/demos --out runs/starter/q --resume
	cp runs/starter/reward/reward.onnx models/breakout.onnx
	cp runs/starter/q/q.onnx models/breakout-q.onnx

# Without a GPU, torch's CPU build saves gigabytes. It is tried on the configured index, then on PyTorch's own.
# If neither has it, the last line takes the ordinary build.
$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --upgrade pip
ifeq ($(shell uname -s)-$(HAS_GPU),Linux-0)
	$(INSTALL) --no-deps '$(shell grep ^torch== constraints.txt)+cpu' 2>/dev/null \
		|| $(INSTALL) --no-deps --retries 1 --timeout 15 --index-url https://download.pytorch.org/whl/cpu torch 2>/dev/null \
		|| echo "torch's CPU build is out of reach, so the larger one is used."
endif
	$(INSTALL) --editable '.[$(RUNTIME),agent]'
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) --editable '.[$(RUNTIME),agent,ray,dev]'
	touch $@
