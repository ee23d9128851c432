-- `testing.probe`
local duration = require "eddy.base.duration"
local eddy = require "eddy"
local methods = require "eddy.actor.methods"
local wait = require "eddy.runtime.wait"

local DEFAULT_WAIT_MS = 5000

---Stands for its ref anywhere, also in a message. It answers an `ask` with nothing.
---@class eddy.Probe: eddy.Ref
---@field ref eddy.Ref
---@field messages any[][] all that it has been sent, each the list of its values
---@field package taken integer
---@field package arrived eddy.Signal
local Probe = {}

---The values of the next message. Raises `timeout` if none comes.
---@param timeout? eddy.Duration default "5s"
---@return any ...
function Probe:expect(timeout)
  local timeout_ms = duration.check(timeout or DEFAULT_WAIT_MS, "probe:expect")
  if self.taken == #self.messages then self.arrived:wait("probe:expect", timeout_ms) end
  self.taken = self.taken + 1
  local message = self.messages[self.taken]
  return unpack(message, 1, table.maxn(message))
end

local meta = methods.wrapper_metatable(Probe)

---@type table<eddy.Ref, eddy.Probe>
local probes = setmetatable({}, { __mode = "v" })

---@return eddy.Probe
return function()
  local Recorder = eddy.actor("eddy.probe", {
    otherwise = function(_, ...)
      local probe = probes[eddy.self()]
      if not probe then return end
      table.insert(probe.messages, { ... })
      probe.arrived:notify()
    end,
  })
  local self = setmetatable({ ref = Recorder:spawn(), messages = {}, taken = 0, arrived = wait.signal() }, meta)
  probes[self.ref] = self
  return self
end
