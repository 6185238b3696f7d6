PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-slow test-floors test-extras cluster-check lint \
    gpu-wheels gpu-check

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[all,dev]'
	touch $@

# Each row's name, and then its settings.
DEMO_ROWS := \
    'source_only method.name=source_only' \
    'cmss_baseline method.name=cmss method.adversarial_weight=0' \
    'cmss method.name=cmss' \
    'cmsda_baseline method.name=cmsda method.contrastive_weight=0 method.threshold=1' \
    'cmsda method.name=cmsda'

demo: $(INSTALLED)
	@for row in $(DEMO_ROWS); do \
	    set -- $$row; name=$$1; shift; \
	    OMP_NUM_THREADS=1 $(BIN)/torchrun --standalone --local_addr=127.0.0.1 --nproc_per_node=2 \
	        -m msda_dist.train demo "$$@" engine.device=cpu run.name=$$name run.dir=runs/demo/$$name \
	        || exit; echo; \
	done
	@$(BIN)/msda results runs/demo
	@echo "Compare a method with its baseline, which only cross-entropy teaches. The two have the"
	@echo "same views and MixUp, and both see the target in their BatchNorm statistics."

# A file's tests share the jobs that its fixtures start, so each file stays in one process.
# tests/conftest.py puts the longest files first.
test: $(INSTALLED)
	$(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

test-floors: $(INSTALLED)
	$(BIN)/python -m tests.floors

test-extras: $(INSTALLED)
	$(BIN)/python -m tests.extras $(ONLY)

# As root. docs/development.md lists the programs that it needs.
cluster-check: $(INSTALLED)
	PATH="$(abspath $(BIN)):$$PATH:$(abspath .venv/tools/bin)" $(BIN)/python -m tests.cluster $(ONLY)

# These two need no .venv, which a GPU host cannot make. Without one they use $(PYTHON) as it is.
ANY_PYTHON = $(or $(wildcard $(BIN)/python),$(PYTHON))

gpu-wheels:
	$(ANY_PYTHON) -m benchmarks.gpu_check.wheels $(if $(HAS),--has '$(HAS)') \
	    $(if $(HOST_PYTHON),--python $(HOST_PYTHON))

gpu-check:
	$(ANY_PYTHON) -m benchmarks.gpu_check $(PART) $(if $(OUT),--out '$(OUT)') \
	    $(if $(LIMIT),--limit $(LIMIT)) $(if $(JOBS),--jobs $(JOBS)) $(if $(REHEARSE),--rehearse)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
