-- Calls whose results a durable rule's instance keeps, so that a recovery need not make them again.
local recorded = {
  ---Set by eddy.rule.durable.calls, once this cell runs a durable rule.
  ---@type (fun(name: string, call: function, ...: any): ...)|false
  perform = false,
}

---Has the owner's functions of those names go through `perform`.
---@param owner table
---@param prefix string for their names, which are stored
---@param names string[]
function recorded.wrap(owner, prefix, names)
  for _, short_name in ipairs(names) do
    local name, call = prefix .. short_name, owner[short_name]
    owner[short_name] = function(...)
      if recorded.perform then return recorded.perform(name, call, ...) end
      return call(...)
    end
  end
end

return recorded
