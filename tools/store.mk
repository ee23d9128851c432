LIBRARIES += sqlite3 expat libxxhash

# `make crash-test` runs each test that is tagged #kills with 200 of them. KILLS and SEED set how many and when, and
# SPECS the files. A connector adds its spec to CRASH_SPECS.
CRASH_SPECS += spec/queues/crash_spec.lua spec/queues/conformance_spec.lua spec/queues/partitioned_log_spec.lua \
  spec/cluster/nats_spec.lua
.PHONY: crash-test
crash-test: $(BUILD)/eddy build/packages/test
	@KILLS=$(or $(KILLS),200) SEED=$(SEED) $< test --output=plainTerminal --tags=kills $(or $(SPECS),$(CRASH_SPECS))
