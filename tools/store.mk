LIBRARIES += sqlite3 expat libxxhash

# `make crash-test` kills a running app 200 times. KILLS and SEED set how often and when.
.PHONY: crash-test
crash-test: $(BUILD)/eddy build/packages/test
	@KILLS=$(or $(KILLS),200) SEED=$(SEED) $< test --output=plainTerminal spec/queues/crash_spec.lua spec/durable/actor_crash_spec.lua
