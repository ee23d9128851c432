-- `eddy.counter`, `eddy.gauge` and `eddy.histogram`: the user's own metrics.
local Fingerprinter = require "eddy.base.fingerprint"
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local options = require "eddy.base.options"
local registry = require "eddy.metrics.registry"
local C = require("eddy.base.host").bind()

local huge = math.huge

local MOST_LABELS, MOST_BUCKETS, LONGEST_VALUE = 16, 100, 1024
local OVERFLOW = "(other)"

---@class eddy.MetricOptions
---@field help? string
---@field labels? string[] their names; `with` then chooses a series
---@field buckets? number[] a histogram's upper bounds; the default suits seconds, from 10 µs to a minute

---@class eddy.Metric
---@field what string
---@field package handle ffi.cdata*
---@field package labels string[]
---@field package bounds number[] a histogram's
---@field package writer integer
---@field package values string|false those of its labels, joined; false until `with` has given them
---@field package numbers any
---@field package branches table series by their first label's value, then by the next one's, and so on
---@field package overflow? eddy.Metric
local Metric = {}

---@class eddy.Counter: eddy.Metric
local Counter = {}
---@class eddy.Gauge: eddy.Metric
local Gauge = {}
---@class eddy.Histogram: eddy.Metric
local Histogram = {}
local CLASSES = { counter = Counter, gauge = Gauge, histogram = Histogram }

---@param self any
---@param method string
local function require_series(self, method)
  if type(self) ~= "table" or not self.handle then
    errors.raise("invalid", "call it as metric:%s(), with a colon", method)
  end
  if not self.numbers then errors.raise("invalid", "%s has labels: give their values with :with(...)", self.what) end
end

---@param self any
---@param method string
---@param value any
---@param least number
local function check(self, method, value, least)
  if type(value) == "number" and value >= least and value < huge and type(self) == "table" and self.numbers then
    return
  end
  require_series(self, method)
  local expected = least == 0 and "a finite number from 0 up" or "a finite number"
  errors.raise("invalid", "%s: %s needs %s; got %s", self.what, method, expected, errors.show(value))
end

local LEAST_FINITE = -1.7976931348623157e308

---@param amount? number default 1
function Counter:add(amount)
  amount = amount == nil and 1 or amount
  check(self, "add", amount, 0)
  self.numbers[0] = self.numbers[0] + amount
end

---@param value number
function Gauge:set(value)
  check(self, "set", value, LEAST_FINITE)
  self.numbers[0] = value
end

---@param amount number
function Gauge:add(amount)
  check(self, "add", amount, LEAST_FINITE)
  C.metric_add(self.numbers, amount)
end

---@param value number
function Histogram:observe(value)
  check(self, "observe", value, LEAST_FINITE)
  C.metric_observe(self.handle, self.numbers, value, 1)
end

---@return number # over all cells
function Metric:value()
  require_series(self, "value")
  return C.metric_read(self.handle, self.values, 0)
end

---@return number count of the observations on all cells
---@return number sum
function Histogram:value()
  require_series(self, "value")
  local count = 0
  for place = 0, #self.bounds do
    count = count + C.metric_read(self.handle, self.values, place)
  end
  return count, C.metric_read(self.handle, self.values, #self.bounds + 1)
end

---@type eddy.Metric[]
local all_series = {}

---@param self eddy.Metric
---@param values string[]
---@param is_limited boolean
---@return eddy.Metric? # nil if the metric has as many series as it may
local function new_series(self, values, is_limited)
  local joined = registry.join(values)
  local numbers = C.metric_numbers(self.handle, joined, self.writer, is_limited)
  if numbers == nil then return nil end
  local series = { what = self.what, handle = self.handle, bounds = self.bounds, values = joined, numbers = numbers }
  all_series[#all_series + 1] = series
  Fingerprinter.treat_as_name(series, self.what .. joined)
  return setmetatable(series, getmetatable(self))
end

---@param self eddy.Metric
---@return eddy.Metric
local function overflow_of(self)
  if self.overflow then return self.overflow end
  local values, text = {}, '%s has 10,000 series, which is the most; further ones count as "%s"'
  for index in ipairs(self.labels) do
    values[index] = OVERFLOW
  end
  require("eddy.runtime.log").warn(text:format(self.what, OVERFLOW))
  self.overflow = new_series(self, values, false)
  return self.overflow
end

local LABEL_VALUE = options.satisfying("a number, a boolean or a string of up to 1,024 bytes", function(value)
  local kind = type(value)
  return kind == "string" and #value <= LONGEST_VALUE or kind == "number" and value == value or kind == "boolean"
end)

---@param self eddy.Metric
---@param ... any
---@return eddy.Metric
local function add_series(self, ...)
  if type(self) ~= "table" or not self.handle then require_series(self, "with") end
  local given, texts, count = { ... }, {}, self.numbers and 0 or #self.labels
  if select("#", ...) ~= count or count == 0 then
    errors.raise("invalid", "%s: with needs a value for each of %d labels; got %d", self.what, count, select("#", ...))
  end
  for index, label in ipairs(self.labels) do
    texts[index] = tostring(options.argument(self.what .. ": the label " .. label, LABEL_VALUE, given[index]))
  end
  local series, branch = new_series(self, texts, true), self.branches
  if not series then return overflow_of(self) end
  for index = 1, count - 1 do
    branch[given[index]] = branch[given[index]] or {}
    branch = branch[given[index]]
  end
  branch[given[count]] = series
  return series
end

---@param branch any
---@param value any
---@param ... any
---@return any
local function follow(branch, value, ...)
  if not branch or select("#", ...) == 0 then return branch and branch[value] end
  return follow(branch[value], ...)
end

---The series with these values of the labels, in their order.
---@generic T: eddy.Metric
---@param self T
---@param ... string|number|boolean
---@return T
function Metric.with(self, ...)
  local metric = self --[[@as eddy.Metric]]
  local is_plausible = type(self) == "table" and metric.branches and select("#", ...) == #metric.labels
  return is_plausible and follow(metric.branches, ...) or add_series(self, ...)
end

for _, class in pairs(CLASSES) do
  rawset(class, "__index", setmetatable(class, { __index = Metric }))
end

---@param value any
---@return boolean
local function is_identifier(value) return type(value) == "string" and value:find "^[%a_][%w_]*$" ~= nil end

local NAME = options.satisfying(
  "made of letters, digits and underscores, and start neither with a digit nor with eddy_ or process_",
  function(value) return is_identifier(value) and not value:find "^eddy_" and not value:find "^process_" end
)

local LABELS = options.satisfying(
  'a list of up to 16 different names of letters, digits and underscores, without "le"',
  function(labels)
    local seen = { le = true }
    for _, label in ipairs(options.list(labels) or { false }) do
      if not is_identifier(label) or seen[label] or label:find "^__" then return false end
      seen[label] = true
    end
    return #labels <= MOST_LABELS
  end
)

local BUCKETS = options.satisfying("a list of 1 to 100 finite numbers that rise", function(bounds)
  for index, bound in ipairs(options.list(bounds) or { false }) do
    if not (type(bound) == "number" and bound > (bounds[index - 1] or -huge) and bound < huge) then return false end
  end
  return #bounds >= 1 and #bounds <= MOST_BUCKETS
end)

---By name, so that asking again costs no new series, and a reload goes on with the same counts.
---@type table<string, eddy.Metric>
local declared = {}

---@param kind eddy.MetricType
---@param name string
---@param given? eddy.MetricOptions
---@return any
local function declare(kind, name, given)
  local what = ('%s "%s"'):format(kind, options.argument("the name of a " .. kind, NAME, name))
  local schema = { help = options.name, labels = LABELS, buckets = kind == "histogram" and BUCKETS or nil }
  local checked = options.check(what, given, schema)
  local labels = { unpack(checked.labels or {}) }
  local bounds = kind == "histogram" and { unpack(checked.buckets or registry.SECONDS) } or nil
  if kind == "counter" and not name:find "_total$" then name = name .. "_total" end
  local handle = registry.declare(kind, name, checked.help or ("The app's " .. what .. "."), labels, bounds)
  if not handle then
    errors.raise("invalid", "%s: a metric of another type, or with other labels or buckets, has that name", what)
  end
  if declared[name] then return declared[name] end
  local writer = kind == "gauge" and C.METRIC_SHARED or cell.id
  local self = { what = what, handle = handle, labels = labels, bounds = bounds, writer = writer, branches = {} }
  setmetatable(self, CLASSES[kind])
  Fingerprinter.treat_as_name(self, what)
  declared[name] = #labels > 0 and self or new_series(self, labels, false)
  return declared[name]
end

local metrics = {}

---Sets this cell's counts to 0, for the next test.
function metrics.reset()
  for _, series in ipairs(all_series) do
    for place = 0, series.bounds and #series.bounds + 1 or 0 do
      series.numbers[place] = 0
    end
  end
end

---A count that only rises. It is exposed as `NAME_total`.
---@param name string
---@param given? eddy.MetricOptions
---@return eddy.Counter
function metrics.counter(name, given) return declare("counter", name, given) end

---One number for the whole process.
---@param name string
---@param given? eddy.MetricOptions
---@return eddy.Gauge
function metrics.gauge(name, given) return declare("gauge", name, given) end

---@param name string
---@param given? eddy.MetricOptions
---@return eddy.Histogram
function metrics.histogram(name, given) return declare("histogram", name, given) end

return metrics
