# Every target sets up what it needs, in .venv, on a machine with only Python 3.11+ and make.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Copies, because NLTK refuses to read the data that LlamaIndex ships through hard links.
INSTALL := $(BIN)/uv pip install --quiet --link-mode copy --compile-bytecode --python $(BIN)/python -c constraints.txt
PROJECT := pyproject.toml constraints.txt $(wildcard integrations/autoload/*agentguard*)

.PHONY: demo dashboard test lint bench soak check-install check-phoenix pins

demo: $(VENV)/.model
	@$(BIN)/agentguard demo

dashboard: $(VENV)/.product
	@$(BIN)/agentguard dashboard

test: $(VENV)/.tools $(VENV)/.model
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.tools $(VENV)/.model
	$(INSTALL) --group peers
	$(BIN)/python -m benchmarks.overhead

soak: $(VENV)/.tools $(VENV)/.model
	$(BIN)/python -m benchmarks.soak
	$(BIN)/python -m benchmarks.servers

check-install: $(VENV)/.tools $(VENV)/.model
	$(BIN)/python -m benchmarks.installs

check-phoenix: $(VENV)/.tools
	$(BIN)/python -m benchmarks.phoenix

pins: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --extra all --group dev --group peers --universal \
		--python-version 3.11 --no-header --no-annotate --quiet --output-file constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

$(VENV)/.product: $(PROJECT) | $(BIN)/uv
	$(INSTALL) --reinstall-package agentguard --editable ".[all]"
	@touch $@

$(VENV)/.tools: $(VENV)/.product
	$(INSTALL) --group dev
	@touch $@

# Without the name model the guard works in full and text is withheld, so failing here is not fatal.
$(VENV)/.model: | $(VENV)/.product
ifneq ($(shell command -v micromamba),)
	-micromamba create --quiet --yes --no-deps --prefix $(abspath $(VENV))/model \
		--override-channels --channel conda-forge spacy-model-en_core_web_md=3.8 \
	&& find $(VENV)/model -maxdepth 4 -name 'en_core_web_md*' -prune -exec cp -R {} \
		"$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')" \; \
	&& rm -r $(VENV)/model && touch $@
else
	-$(BIN)/agentguard setup && touch $@
endif
