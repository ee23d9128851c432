# `make soak` keeps one host under mixed load for MINUTES, and fails if it grows or loses anything.
.PHONY: soak

soak: $(BUILD)/eddy build/npm/test build/packages/test
	@soak/run $(CURDIR)/$< $(or $(MINUTES),20)
