-- A key or an operator sees only what a loop's `fields` keeps. One that reads another path would find it missing from
-- every event, and give wrong results in silence.
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local script = require "eddy.loop.script"

---@param inner string
---@param outer string
---@return boolean
local function is_within(inner, outer) return inner:sub(1, #outer) == outer and inner:find("^[.%[]", #outer + 1) ~= nil end

---`fields` may name something in each element of an array, which a reader can only reach by an index.
---@param path string
---@return string
local function without_indexes(path) return (path:gsub("%.%d+%f[.%z]", "")) end

---@param fields string[]
---@param path string
---@return boolean
local function keeps(fields, path)
  local read = without_indexes(path)
  for _, field in ipairs(fields) do
    local kept = without_indexes(field)
    if read == kept or is_within(read, kept) or is_within(kept, read) then return true end
  end
  return false
end

---Raises if `fields` leaves out a path that the loop's key or one of its operators reads.
---@param what string
---@param options eddy.LoopSettings with `fields`
return function(what, options)
  -- They then read what `map` gives.
  if options.map then return end
  local function check(reader, paths)
    for _, path in ipairs(paths) do
      if type(path) == "string" and not keeps(options.fields, path) then
        errors.raise(
          "invalid",
          "%s: %s reads %s, which fields leaves out; add it there",
          what,
          reader,
          errors.show(path)
        )
      end
    end
  end
  local key = options.key
  check("its key", type(key) == "table" and key or { key })
  for _, given in ipairs(options.script) do
    if script.is_operator(given) then check(given.what, declarations.fresh_of(given).named_fields) end
  end
end
