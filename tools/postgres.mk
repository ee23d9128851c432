CRASH_SPECS += spec/postgres/crash_spec.lua

bench: build/npm/postgres

build/npm/postgres: bench/postgres/package.json bench/postgres/package-lock.json | build/packages/node
	@tools/install-npm bench/postgres
	@mkdir -p $(@D) && touch $@
