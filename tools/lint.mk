# `make format`, `make lint`, `make layers` and `make types`. Stamps under build/lint/ limit a repeat run to what has changed.
.PHONY: format layers lint types

CODE := $(shell find $(wildcard .ci bench examples fuzz host lua scripts soak spec template tests tools web) -type f)
C_CODE := $(filter %.c %.cpp %.h,$(CODE))
LUA_CODE := $(filter %.lua,$(CODE))
JS_CODE := $(filter %.js %.mjs,$(CODE))
SHELL_CODE := $(shell grep -l '^#!/usr/bin/env bash' $(CODE))
LINTERS := tools/linters/node_modules/.bin
LANGUAGE_SERVER_VERSION := 3.17.1

# In a recipe: those of the files $1 that changed, or all of them if some other prerequisite did.
changed = $(if $(filter-out $1,$?),$1,$?)
stamp = mkdir -p $(@D) && touch $@

format: build/packages/lint build/npm/linters
	@clang-format -i $(C_CODE)
	@$(LINTERS)/stylua $(LUA_CODE)
	@$(LINTERS)/biome format --write --no-errors-on-unmatched $(JS_CODE) biome.json >/dev/null

lint: layers $(addprefix build/lint/,clang-format stylua luacheck biome shellcheck clang-tidy)
	@echo "lint: $(words $(C_CODE) $(LUA_CODE) $(JS_CODE) $(SHELL_CODE)) files are clean"

layers: $(HOST_SOURCES:%=$(BUILD)/%.o)
	@$(LUAJIT)/bin/luajit tools/layers.lua . $^

build/lint/clang-format: $(C_CODE) .clang-format | build/packages/lint
	@clang-format --dry-run --Werror $(call changed,$(C_CODE))
	@$(stamp)

build/lint/stylua: $(LUA_CODE) .stylua.toml build/npm/linters
	@$(LINTERS)/stylua --check $(call changed,$(LUA_CODE))
	@$(stamp)

build/lint/luacheck: $(LUA_CODE) .luacheckrc | build/packages/lint
	@luacheck --quiet --no-color $(call changed,$(LUA_CODE))
	@$(stamp)

build/lint/biome: $(JS_CODE) biome.json build/npm/linters
	@$(LINTERS)/biome check --error-on-warnings $(JS_CODE) biome.json
	@$(stamp)

build/lint/shellcheck: $(SHELL_CODE) | build/packages/lint
	@shellcheck $?
	@$(stamp)

# A changed header may concern any source; tools/tidy passes quickly over those that it does not.
TIDIED := $(patsubst %,build/lint/%.tidy,$(filter-out %.h,$(C_CODE)))
build/lint/clang-tidy: $(TIDIED)
	@$(stamp)
$(TIDIED): build/lint/%.tidy: % $(filter %.h,$(C_CODE)) .clang-tidy | $(addprefix build/packages/,build test lint)
	@tools/tidy $< $(if $(filter %.cpp,$<),-std=c++17,-std=c11) $(INCLUDES)
	@$(stamp)

build/npm/linters: tools/linters/package.json tools/linters/package-lock.json | build/packages/node
	@tools/install-npm tools/linters
	@$(stamp)

types: build/lint/types

build/lint/types: $(filter lua/% scripts/% tools/%,$(LUA_CODE)) .luarc.json
	@tools/check-types $(LANGUAGE_SERVER_VERSION)
	@$(stamp)
