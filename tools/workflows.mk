CRASH_SPECS += spec/durable/orders_spec.lua spec/durable/workflow_spec.lua

bench: build/npm/workflows

build/npm/workflows: bench/workflows/package.json bench/workflows/package-lock.json | build/packages/node
	@tools/install-npm bench/workflows
	@mkdir -p $(@D) && touch $@
