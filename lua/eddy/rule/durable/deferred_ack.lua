-- Stands between a loop's jobs and their origin, and holds their acknowledgements back for the next checkpoint.
---@class eddy.Usher: eddy.Origin
---@field origin eddy.Origin
---@field part integer the partition that its events are stored with
---@field vault eddy.Vault
local Usher = {}

---@param ticket any
---@param err? eddy.Error
function Usher:ack(ticket, err) self.vault:hold_back(self, "ack", ticket, err) end

---@param ticket any
---@param err eddy.Error
function Usher:nack(ticket, err) self.vault:hold_back(self, "nack", ticket, err) end

---@type table<string, function>
local forwarders = {}

---A script beside the rules has failed. They have the event, and must not take it again.
---@param self eddy.Usher
---@param ticket any
---@param delay_ms number
function forwarders.defer(self, ticket, delay_ms)
  self.vault:expect_again(self.origin, ticket)
  return self.origin:defer(ticket, delay_ms)
end

---@param name string
---@return function
local function forwarder(name)
  forwarders[name] = forwarders[name] or function(self, ...) return self.origin[name](self.origin, ...) end
  return forwarders[name]
end

local meta = {
  __index = function(self, name)
    local value = Usher[name] or self.origin[name]
    return type(value) == "function" and not Usher[name] and forwarder(name) or value
  end,
}

---@param vault eddy.Vault
---@param origin eddy.Origin
---@param part integer
---@return eddy.Usher
return function(vault, origin, part) return setmetatable({ vault = vault, origin = origin, part = part }, meta) end
