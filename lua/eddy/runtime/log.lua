-- `eddy.log`: records on standard error, as text or as JSON.
local bytes = require "eddy.base.bytes"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local output = require "eddy.runtime.output"
local recorded = require "eddy.runtime.recorded"
local C = require("eddy.base.host").bind "base/log"

local log = {}

local as_json = C.log_format() == C.LOG_JSON

---A log call never fails for its fields: what is not JSON is written as its text.
---@param value any
---@return string
local function encode(value)
  local json = require "eddy.json"
  local ok, text = false, ""
  if not errors.is(value) then
    ok, text = pcall(json.encode, value)
  end
  return ok and text or json.encode(bytes.readable(tostring(value)))
end

---@param value any
---@return string
local function bare_if_plain(value)
  return type(value) == "string" and value:find "^[%w_.:/@+-]+$" and value or encode(value)
end

---@param fields any
---@return string?
local function render(fields)
  if fields == nil then return nil end
  if errors.is(fields) then fields = { error = fields } end
  if type(fields) ~= "table" then fields = { value = fields } end
  local parts = {}
  for name, value in pairs(fields) do
    parts[#parts + 1] = as_json and encode(tostring(name)) .. ":" .. encode(value)
      or bare_if_plain(tostring(name)) .. "=" .. bare_if_plain(value)
  end
  if #parts == 0 then return nil end
  table.sort(parts)
  return as_json and "{" .. table.concat(parts, ",") .. "}" or table.concat(parts, " ")
end

---@param level integer
---@return fun(message: any, fields?: table, traceback?: string)
local function logger(level)
  return function(message, fields, traceback)
    if not C.log_wants(level) or recorded.is_replaying() then return end
    local is_data = type(message) == "table" and not errors.is(message)
    local text = bytes.printable(is_data and encode(message) or tostring(message))
    local frames = type(traceback) == "string" and traceback ~= "" and bytes.printable(traceback) or nil
    output.before_log()
    C.log_record(level, clock.now(), text, render(fields), frames)
  end
end

---Shown with `--log-level debug`.
log.debug = logger(C.LOG_DEBUG)
log.info = logger(C.LOG_INFO)
log.warn = logger(C.LOG_WARN)
log.error = logger(C.LOG_ERROR)

return log
