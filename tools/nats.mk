# `make nats-test` runs the specs of NATS and the cluster on the servers of newer Debian suites, which SUITES names.
# `make simulation` runs the simulated cluster from a thousand seeds, or from SEEDS, or from the one SEED.
.PHONY: nats-test simulation

CRASH_SPECS += spec/cluster/kills_spec.lua
SUITES ?= trixie sid
NATS_SPECS = $(or $(ONLY),$(filter-out %/simulation_spec.lua,$(wildcard spec/cluster/*_spec.lua)))

build/nats/%/usr/sbin/nats-server: tools/unpack-nats
	@mkdir -p build/nats/$* && cd build/nats/$* && $(CURDIR)/$< $* && touch usr/sbin/nats-server

nats-test: $(BUILD)/eddy build/packages/test $(SUITES:%=build/nats/%/usr/sbin/nats-server)
	@status=0; for suite in $(SUITES); do \
	  (PATH=$(CURDIR)/build/nats/$$suite/usr/sbin:$$PATH; nats-server --version && tools/run-tests $< $(NATS_SPECS)) || status=1; \
	done; exit $$status

simulation: $(BUILD)/eddy build/packages/test
	@SEEDS=$(or $(SEEDS),1000) $< test --output=plainTerminal spec/cluster/simulation_spec.lua
