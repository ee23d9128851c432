# `make fuzz` runs each target in fuzz/targets/, or those in ONLY, for a minute, and keeps what it learns for next time.
# DURATION sets those seconds. RUNS=N makes that many runs from the seeds alone, with SEED.
.PHONY: fuzz

# Only these are built again by clang, to report their coverage. The rest is the usual sanitized build.
FUZZED := $(addprefix host/,value/build.c value/pack.c value/json_direct.c value/json_fault.c value/readable.c \
  value/json_rewrite.c value/json_scan.c value/json_scan_whole.c value/numeral.c app/requests.c \
  value/time_text.c value/scalar.c) $(wildcard host/format/*.c)
FUZZ_OBJECTS := $(patsubst %,build/fuzz/%.o,$(FUZZED) fuzz/driver.c)

fuzz: $(addprefix fuzz-,$(or $(ONLY),$(basename $(notdir $(wildcard fuzz/targets/*.lua)))))

fuzz-%: build/fuzz/eddy fuzz/targets/%.lua
	@fuzz/run $* $(if $(RUNS),runs $(RUNS) $(or $(SEED),1),seconds $(or $(DURATION),60) $(or $(SEED),0))

build/fuzz/eddy: $(FUZZ_OBJECTS) $$(filter-out $(FUZZED:%=$(BUILD)/%.o),$$(OBJECTS))
	@echo "link $@" >&2
	@clang++ -o $@ $^ $(filter-out $(ALLOCATOR),$(LINK)) $$(clang --print-runtime-dir)/libclang_rt.fuzzer_no_main-$$(uname -m).a

build/fuzz/%.c.o: %.c | build/packages/build build/packages/fuzz
	@echo "cc   $<" >&2
	@mkdir -p $(@D)
	@clang -std=c11 $(COMPILE) $(if $(filter host/%,$<),-fsanitize=fuzzer-no-link) -c -o $@ $<

-include $(FUZZ_OBJECTS:.o=.d)
