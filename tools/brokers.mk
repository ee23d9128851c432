CRASH_SPECS += spec/brokers/kafka_conformance_spec.lua spec/brokers/mqtt_conformance_spec.lua \
  spec/brokers/crash_spec.lua

bench: build/npm/brokers

build/npm/brokers: bench/brokers/package.json bench/brokers/package-lock.json | build/packages/node
	@tools/install-npm bench/brokers
	@mkdir -p $(@D) && touch $@
