CRASH_SPECS += spec/brokers/kafka_conformance_spec.lua spec/brokers/mqtt_conformance_spec.lua
