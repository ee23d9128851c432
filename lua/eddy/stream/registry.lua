-- The connectors, by the scheme of their addresses. A connector registers itself, so nothing here names one.
local address = require "eddy.base.address"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local options = require "eddy.base.options"

local registry = {}

---A module's name, so that it loads when first used, or the module. Its `new(name, options)` checks the address.
---@alias eddy.ConnectorEnd string|{ new: fun(name: any, options?: table): any }

---@class eddy.Connector
---@field source? eddy.ConnectorEnd gives an `eddy.Source`
---@field destination? eddy.ConnectorEnd gives an `eddy.Target`

---@type table<"source"|"destination", table<string, eddy.ConnectorEnd>>
local ends = { source = {}, destination = {} }

---@param scheme string
---@param connector eddy.Connector
function registry.add(scheme, connector)
  ends.source[scheme], ends.destination[scheme] = connector.source, connector.destination
end

---@type table<fun(value: any): any, eddy.ConnectorEnd>
local kinds = {}

---Lets values other than addresses stand for a source.
---@param is_one fun(value: any): any
---@param module eddy.ConnectorEnd its `new` gets the value
function registry.add_kind(is_one, module) kinds[is_one] = module end

---@param module eddy.ConnectorEnd
---@param name any
---@param given? table
---@return any
local function make(module, name, given)
  return (type(module) == "string" and require(module) or module).new(name, given)
end

---@param module eddy.ConnectorEnd
---@param name any such as a path
---@param given? table
---@return eddy.LoopSource
function registry.make_source(module, name, given)
  local made = make(module, name, given)
  made.recipe = made.recipe or { module, name, given or {} }
  return made
end

---@param given string|eddy.Source an address or a source
---@return eddy.LoopSource
function registry.source(given)
  if contract.is_source(given) then
    return given --[[@as eddy.LoopSource]]
  end
  for is_one, module in pairs(kinds) do
    if is_one(given) then return registry.make_source(module, given) end
  end
  if type(given) ~= "string" then
    errors.raise("invalid", "a source must be an address, a loop or one of eddy.source; got %s", errors.show(given))
  end
  local parsed = address.parse(given --[[@as string]], ends.source)
  return registry.make_source(ends.source[parsed.scheme], parsed.name, parsed.options)
end

---@param kind "merge"|"priority"
---@param given (string|eddy.Source)[]
---@return eddy.LoopSource
function registry.combine(kind, given)
  local combined = { name = kind, parts = {} }
  for index, each in ipairs(options.argument("source." .. kind .. ": the argument", options.list, given)) do
    local part = registry.source(each)
    combined.parts[index] = part
    for _, flag in ipairs { "durable", "live", "is_chained" } do
      combined[flag] = combined[flag] or part[flag]
    end
    if part.clock and combined.clock ~= "lost" then combined.clock = part.clock end
  end
  return contract.source(combined)
end

---@param given string|table an address, or a table with a URL and its options
---@return eddy.Target
function registry.destination(given)
  if type(given) == "table" then return make(ends.destination.http, given) end
  local parsed = address.parse(options.argument("an address", options.name, given), ends.destination)
  -- A URL is handed over whole.
  return make(
    ends.destination[parsed.scheme],
    parsed.name:sub(1, 2) == "//" and parsed.scheme ~= "file" and given or parsed.name,
    parsed.options
  )
end

return registry
