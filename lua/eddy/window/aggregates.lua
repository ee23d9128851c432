-- `cep.count`, `cep.sum` and the others, which say what a window computes. host/window has the arithmetic.
local errors = require "eddy.base.errors"
local field = require "eddy.value.field"
local message = require "eddy.value.message"
local options = require "eddy.base.options"
local pattern = require "eddy.value.pattern"

---@class eddy.Aggregate
---@field name string
---@field source? eddy.Field|eddy.Pattern default: the whole event
---@field is_test? boolean the source is a pattern
---@field parameter? number
---@field initial? any of a fold
local Aggregate = {}

local MOST_ITEMS = 2 ^ 31 - 1

local aggregates = {}

---@param name string
---@param source any
---@param parameter? number
---@return eddy.Aggregate
local function of_field(name, source, parameter)
  source = options.argument(("cep.%s: the field"):format(name), field.check, source)
  return setmetatable({ name = name, source = source, parameter = parameter }, Aggregate)
end

---How many events there are.
---@param only? eddy.Pattern|string counts only those that match, or that have this field
---@return eddy.Aggregate
function aggregates.count(only)
  if type(only) == "string" then return of_field("count", only) end
  if only ~= nil then options.argument("cep.count: the argument", pattern.check, only) end
  return setmetatable({ name = "count", source = pattern.snapshot(only), is_test = true }, Aggregate)
end

---0 if there are no numbers.
---@param path eddy.Field
---@return eddy.Aggregate
function aggregates.sum(path) return of_field("sum", path) end

---@param path eddy.Field
---@return eddy.Aggregate
function aggregates.mean(path) return of_field("mean", path) end

---@param path eddy.Field
---@return eddy.Aggregate
function aggregates.min(path) return of_field("min", path) end

---@param path eddy.Field
---@return eddy.Aggregate
function aggregates.max(path) return of_field("max", path) end

---The standard deviation of the sample. It needs two numbers.
---@param path eddy.Field
---@return eddy.Aggregate
function aggregates.stddev(path) return of_field("stddev", path) end

---@param path? eddy.Field default: the whole event
---@return eddy.Aggregate
function aggregates.first(path)
  return path == nil and setmetatable({ name = "first" }, Aggregate) or of_field("first", path)
end

---@param path? eddy.Field default: the whole event
---@return eddy.Aggregate
function aggregates.last(path)
  return path == nil and setmetatable({ name = "last" }, Aggregate) or of_field("last", path)
end

---How many values differ: exact up to 10,000, and then within 1%.
---@param path eddy.Field
---@return eddy.Aggregate
function aggregates.distinct(path) return of_field("distinct", path) end

local check_share = options.satisfying(
  "a number from 0 to 1",
  function(value) return type(value) == "number" and value >= 0 and value <= 1 end
)

---The least value that this share of them are at or below: exact up to 10,000 values, and then within 1%.
---@param path eddy.Field
---@param share number such as 0.95
---@return eddy.Aggregate
function aggregates.quantile(path, share)
  return of_field("quantile", path, options.argument("cep.quantile: the share", check_share, share))
end

---The commonest values, each as `{ value, count }`.
---@param path eddy.Field
---@param count integer
---@return eddy.Aggregate
function aggregates.top(path, count)
  return of_field("top", path, math.min(options.argument("cep.top: the count", options.count, count), MOST_ITEMS))
end

---The first values, in order of time.
---@param path eddy.Field
---@param limit integer
---@return eddy.Aggregate
function aggregates.list(path, limit)
  return of_field("list", path, math.min(options.argument("cep.list: the limit", options.count, limit), MOST_ITEMS))
end

---What `step` last returned. It is first given a copy of `initial`.
---@param initial any
---@param step fun(total: any, event: any): any
---@return eddy.Aggregate
function aggregates.fold(initial, step)
  options.argument("cep.fold: the function", options.callable, step)
  return setmetatable({ name = "fold", source = step, initial = message.copy(initial) }, Aggregate)
end

---Raises unless each of the table's fields is an aggregate.
---@param what string names the window
---@param compute table
local function check(what, compute)
  local known = "count, sum, mean, min, max, stddev, first, last, distinct, quantile, top, list or fold"
  local advice = "an aggregate, which is what a call of cep." .. known .. " gives"
  if require("eddy.value.nil_field").exists(compute) then
    errors.raise("invalid", "%s: a field of compute is nil; it must be %s", what, advice)
  end
  for name, aggregate in pairs(compute) do
    if type(name) ~= "string" then
      errors.raise("invalid", "%s: each aggregate in compute needs a name, as in { n = cep.count() }", what)
    end
    if name == "key" or name == "from" or name == "to" then
      errors.raise("invalid", '%s: compute cannot use the name "%s", which rows have already', what, name)
    end
    if getmetatable(aggregate) ~= Aggregate then
      errors.raise("invalid", "%s: compute.%s must be %s; got %s", what, name, advice, errors.show(aggregate))
    end
  end
end

return { constructors = aggregates, check = check }
