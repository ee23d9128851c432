-- What `eddy trace` shows of a rule.
local field = require "eddy.value.field"
local hooks = require "eddy.rule.hooks"
local json = require "eddy.json"

---@param value any
---@return string
local function shown(value) return value == nil and "missing" or select(2, pcall(json.encode, value)) end

---@param event any
---@param path? string the field that does not fit, if the host has found one
---@param relation string
---@param ... any each value that would fit, and whether it is the digits of an integer
---@return string
local function explain(event, path, relation, ...)
  if not path then return "a function or matcher in the wait does not accept it" end
  local wanted = {}
  for at = 1, select("#", ...), 2 do
    local value, is_digits = select(at, ...)
    wanted[#wanted + 1] = is_digits and value or shown(value)
  end
  table.sort(wanted)
  return ("%s is %s, wanted %s"):format(
    path,
    shown(field.reader(path)(event)),
    relation .. table.concat(wanted, " or ")
  )
end

---@param tracer eddy.Tracer
---@param rule eddy.Rule
return function(tracer, rule)
  tracer:on_detach(hooks.follow(rule, function(start, verb, value, ...)
    if not tracer:admits() then return end
    local subject = rule.name .. ": " .. start:place()
    if verb ~= "passes over" then return tracer:record(subject, verb, unpack { value }) end
    tracer:record_text(subject, verb, value .. ": " .. explain(...))
  end))
end
