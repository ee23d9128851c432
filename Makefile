# Every target installs what it needs; docs/development.md lists them. Each file in tools/ that ends in .mk is part of
# this one, and may add to the variables above the `include`.
comma := ,
# SANITIZE=address,undefined or SANITIZE=thread builds into a folder of its own.
SANITIZE ?= $(if $(filter fuzz,$(MAKECMDGOALS)),address$(comma)undefined)
BUILD := build$(if $(SANITIZE),/$(firstword $(subst $(comma), ,$(SANITIZE))))
MAKEFLAGS += --no-builtin-rules --no-print-directory $(if $(filter clean format,$(MAKECMDGOALS)),,--jobs=$(shell nproc))
# Debian puts some servers that the tests start there, which is not on an ordinary user's path.
export PATH := $(PATH):/usr/sbin
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDEXPANSION:
.PHONY: all run clean

# What tools/build-luajit makes. It is linked in.
LUAJIT := build/luajit/usr
# Names for pkg-config.
LIBRARIES := libuv libcjson simdjson
# For libraries that pkg-config does not know, and those that a package ships as C source.
EXTRA_INCLUDES := -I$(LUAJIT)/include/luajit-2.1
EXTRA_LINK :=
EXTRA_SOURCES :=
# Files that are compiled into the binary.
EMBEDDED := $(sort $(shell find lua -type f)) $(wildcard host/*/*_ffi.h)
HOST_SOURCES := $(wildcard host/*/*.c host/*/*.cpp)
OBJECTS = $(HOST_SOURCES:%=$(BUILD)/%.o) $(EXTRA_SOURCES:%=$(BUILD)/extra%.o) $(BUILD)/embedded.o
EXAMPLE := session-hop

include $(wildcard tools/*.mk)

SANITIZED := -O1 -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer -DEDDY_SANITIZE
OPTIMIZE := $(if $(SANITIZE),$(SANITIZED),-O2 -DNDEBUG)
# Deferred, so that pkg-config runs after the packages are installed.
INCLUDES = -Ihost -D_GNU_SOURCE $(patsubst -I%,-isystem %,$(EXTRA_INCLUDES) $(shell pkg-config --cflags $(LIBRARIES)))
COMPILE = $(INCLUDES) $(OPTIMIZE) -g -fno-plt -pthread -Wall -Wextra -Wshadow -Werror -MMD -MP
# The sanitizers must see every allocation, so those builds go without mimalloc. As two shared libraries they would
# not both obey `log_path`.
ALLOCATOR := $(if $(SANITIZE),-static-libasan -static-libubsan,-lmimalloc)
# All of it, since the C modules that an app requires find it in the binary.
LUAJIT_ARCHIVE = -Wl,--whole-archive $(LUAJIT)/lib/libluajit.a -Wl,--no-whole-archive
# -rdynamic lets the Lua library reach the host's functions through the FFI.
LINK = $(OPTIMIZE) -rdynamic -pthread $(ALLOCATOR) $(LUAJIT_ARCHIVE) $(shell pkg-config --libs $(LIBRARIES)) $(EXTRA_LINK) -lm

all: $(BUILD)/eddy

run: $(BUILD)/eddy
	$< run examples/$(EXAMPLE).lua < examples/$(EXAMPLE).jsonl

clean:
	rm -rf build

# build/packages/test stands for the Debian packages in tools/packages/test.txt and test-*.txt, and so on.
.PRECIOUS: build/packages/%
build/packages/%: $$(wildcard tools/packages/$$*.txt tools/packages/$$*-*.txt)
	@tools/install-packages $^
	@mkdir -p $(@D) && touch $@

build/packages/build: | build/luajit.built

# The cache's name changes with the script, so clones at different commits do not disturb each other.
build/luajit.built: tools/build-luajit
	@tools/install-packages tools/packages/build.txt
	@mkdir -p build
	@folder=$$(tools/cached luajit-$$(cksum <$< | cut -d' ' -f1) '$(CURDIR)/$<') && ln -sfn "$$folder" build/luajit
	@touch $@

$(BUILD)/eddy: $(OBJECTS) build/luajit.built
	@echo "link $@" >&2
	@$(CXX) -o $@ $(OBJECTS) $(LINK)

$(BUILD)/%.c.o: %.c | build/packages/build
	@echo "cc   $<" >&2
	@mkdir -p $(@D)
	@$(CC) -std=c11 $(COMPILE) -c -o $@ $<

$(BUILD)/%.cpp.o: %.cpp | build/packages/build
	@echo "c++  $<" >&2
	@mkdir -p $(@D)
	@$(CXX) -std=c++17 $(COMPILE) -c -o $@ $<

# These sources exist only once their package is installed, and their warnings are not ours to mend.
$(EXTRA_SOURCES:%=$(BUILD)/extra%.o): $(BUILD)/extra%.o: | build/packages/build
	@echo "cc   $*" >&2
	@mkdir -p $(@D)
	@$(CC) $(COMPILE) -w -c -o $@ $*

# The folders are prerequisites so that a removed file leaves the binary too.
$(BUILD)/embedded.o: tools/embed.lua $(EMBEDDED) $(sort $(dir $(EMBEDDED))) | build/packages/build
	@mkdir -p $(@D)
	@LUA_LINES=$(LUA_LINES)$(SANITIZE) $(LUAJIT)/bin/luajit tools/embed.lua $(BUILD)/embedded.c $(EMBEDDED)
	@$(CC) -Ihost -c -o $@ $(BUILD)/embedded.c

-include $(OBJECTS:.o=.d)
