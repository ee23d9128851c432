-- A named point at which a higher folder can watch a lower one, without replacing its functions.
--
--   if hooks.sent.notify then hooks.sent.notify(ref, name) end
--
-- With no listener that test is all that it costs, so a hook may stand on a hot path.

---@class eddy.Hook
---@field notify function|false calls each listener in the order added; false while there is none
---@field private listeners function[]
local Hook = {}
Hook.__index = Hook

---@return eddy.Hook
function Hook.new() return setmetatable({ notify = false, listeners = {} }, Hook) end

---@private
---@param listeners function[]
function Hook:set_listeners(listeners)
  local function notify_all(...)
    for _, listener in ipairs(listeners) do
      listener(...)
    end
  end
  self.listeners, self.notify = listeners, #listeners > 1 and notify_all or listeners[1] or false
end

---@param listener function must not wait or raise
---@return fun() remove
function Hook:listen(listener)
  local with = { unpack(self.listeners) }
  with[#with + 1] = listener
  self:set_listeners(with)
  return function()
    local without = {}
    for _, other in ipairs(self.listeners) do
      if other ~= listener then without[#without + 1] = other end
    end
    self:set_listeners(without)
  end
end

return Hook
