PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-slow lint gpu-check

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[all,dev]'
	touch $@

demo: $(INSTALLED)
	@for method in source_only cmss cmsda; do \
	    OMP_NUM_THREADS=1 $(BIN)/torchrun --standalone --local_addr=127.0.0.1 --nproc_per_node=2 \
	        -m msda_dist.train demo method.name=$$method engine.device=cpu run.dir=runs/demo/$$method \
	        || exit; echo; \
	done
	@$(BIN)/msda results runs/demo

# A file's tests share the jobs that its fixtures start, so each file stays in one process.
test: $(INSTALLED)
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

# It installs nothing, for GPU hosts without a network. Without .venv it uses $(PYTHON) as it is.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_check $(PART) \
	    $(if $(OUT),--out '$(OUT)') $(if $(LIMIT),--limit $(LIMIT)) $(if $(REHEARSE),--rehearse)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
