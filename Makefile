PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo lint test

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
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

test: lint
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadgroup
