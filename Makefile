# This works with GNU Make 3.81, which macOS has.
VENV ?= .venv
BIN = $(VENV)/bin
PYTHON ?= $(if $(wildcard $(BIN)/pip),$(BIN)/python,python3)
VERSION := $(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')

.PHONY: demo test notebooks colab

demo: $(VENV)/.installed
	$(BIN)/ps7 demo

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadgroup

notebooks: $(VENV)/.installed
	$(BIN)/ps7 notebooks

# CPU_INDEX=URL names another source of torch's CPU build, and CPU_INDEX= takes the default build.
$(VENV)/.python-$(VERSION):
	$(PYTHON) scripts/make_venv.py $(VENV) $${CPU_INDEX+--cpu-index="$$CPU_INDEX"}
	touch $@

$(VENV)/.installed: $(VENV)/.python-$(VERSION) pyproject.toml requirements.txt
	$(BIN)/pip install --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --editable '.[labs,dev]'
	touch $@

# Run a released solution alone in an empty folder, on Colab's versions and without this project.
NAME ?= ps7
COLAB_PYTHON ?= python3.13
COLAB ?= $(CURDIR)/out/colab
colab: $(VENV)/.installed $(COLAB)/venv/.installed
	$(BIN)/ps7 release $(NAME) --out "$(COLAB)/release"
	rm -rf "$(COLAB)/empty" && mkdir "$(COLAB)/empty"
	cp "$(COLAB)/release/solution/$(NAME).ipynb" "$(COLAB)/empty"
	export PS7_DATA="$$(cd "$${PS7_DATA:-data}" && pwd)" PATH="$(COLAB)/venv/bin:$$PATH" && \
		cd "$(COLAB)/empty" && jupyter execute --inplace $(NAME).ipynb
	grep "pass mark" "$(COLAB)/empty/$(NAME).ipynb" | tail -n 1

$(COLAB)/venv/.installed: tests/colab/requirements.txt
	$(COLAB_PYTHON) -m venv "$(COLAB)/venv"
	"$(COLAB)/venv/bin/pip" install --no-compile -r $<
	touch $@
