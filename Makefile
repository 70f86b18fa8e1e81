PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NEWEST_TRITON := 3.9.0

.PHONY: install browser demo lint gate quick test pytest newest-triton

install: $(VENV)/.installed

# pip is silent for minutes while it unpacks torch, so dots show that it is working. They end with their shell.
$(VENV)/.installed: pyproject.toml constraints.txt
	@echo "Installing torch, Triton and JupyterLab into $(VENV). The first time, this takes some minutes."
	$(PYTHON) -m venv $(VENV)
	@(while sleep 3 && kill -0 $$$$ 2>/dev/null; do printf .; done) & \
		$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'; status=$$?; kill $$!; echo; exit $$status
	touch $@

# The demo works on a copy of the logs, so that it leaves the checkout clean.
demo: install
	rm -rf build/demo && mkdir -p build/demo
	if [ -d logs/lcm ]; then cp -R logs/lcm build/demo/; fi
	$(BIN)/workbench run lcm --logs build/demo
	$(BIN)/workbench report lcm --logs build/demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One test drives JupyterLab in Debian's chromium. Only root can install that, and others are told.
browser:
	@command -v chromium >/dev/null || { [ "$$(id -u)" = 0 ] && apt-get -qq update \
		&& apt-get -qq install -y --no-install-recommends chromium >/dev/null; } \
		|| echo "No chromium on PATH, so the JupyterLab test is skipped. Install it: sudo apt install chromium"

quick: install
	$(BIN)/pytest -q -n auto --maxprocesses 8 -m "not slow and not gpu"

# The project passes its own gate: the committed logs describe the committed code.
gate: install
	@comment=$$($(BIN)/workbench compare logs logs); status=$$?; echo "$$comment" | sed '/^|/,$$d'; exit $$status

test: lint gate pytest newest-triton

pytest: install browser
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadgroup

# The backend leans on Triton's internals, so its quick tests also run on a release that is newer than the pinned one.
newest-triton: $(VENV)/triton-$(NEWEST_TRITON)
	PYTHONPATH=$(abspath $<) $(BIN)/pytest -q -p no:cacheprovider -m "not slow and not gpu" tests/backend

$(VENV)/triton-$(NEWEST_TRITON): | install
	$(BIN)/python -m pip install --quiet --no-deps --target $@ triton==$(NEWEST_TRITON)
