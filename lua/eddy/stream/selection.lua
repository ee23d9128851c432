-- A loop's `where` and `fields`. The host applies them as it parses (host/value/selection.h), so an event that is ruled
-- out never becomes a table, and neither does a field that is not wanted.
local ffi = require "ffi"
local message = require "eddy.value.message"
local native = require("eddy.value.codec").native
local pattern = require "eddy.value.pattern"
local C = require("eddy.base.host").bind("stream/batch", "value/selection")

---@class eddy.Selection
---@field handle any `struct selection *`
---@field test (fun(event: any): boolean)|false what the host cannot decide of `where`. Events then stay whole
---@field project fun(event: any): any leaves only the `fields` of an event that has passed `test`
local Selection = {}
Selection.__index = Selection

---@param event any
---@return any
local function unchanged(event) return event end

---@param given { where?: eddy.Pattern, fields?: string[] } already checked
---@return eddy.Selection
function Selection.new(given)
  local test = given.where and pattern.compile(given.where, "where")
  local address, is_decided =
    native.compile_selection(given.where and pattern.snapshot(given.where), given.fields, pattern.host_matchers())
  local handle = ffi.gc(ffi.cast("struct selection *", address), C.selection_release)
  local function project(event) return message.from_string(native.project(handle, message.to_string(event))) end
  return setmetatable({
    handle = handle,
    test = not is_decided and test,
    project = given.fields and not is_decided and project or unchanged,
  }, Selection)
end

return Selection
