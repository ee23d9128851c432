CRASH_SPECS += spec/cluster/chain_spec.lua
