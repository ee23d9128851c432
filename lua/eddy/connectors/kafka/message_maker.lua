-- Makes Kafka messages of results, for a destination that names their `key`, `value` or `headers`.
local Batch = require "eddy.stream.batch"
local Publisher = require "eddy.stream.publisher"
local Selection = require "eddy.stream.selection"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local field = require "eddy.value.field"
local json = require "eddy.json"
local C = require("eddy.base.host").bind()

local JSON = require("eddy.format").decoder("results", {}).handle

---@param value any
---@return string? # a string's own bytes, and any other value's JSON; nil for null
local function text_of(value)
  if type(value) == "string" then return value end
  return type(value) ~= "nil" and not rawequal(value, json.null) and json.encode(value) or nil
end

---@param name string
---@param text string lines
---@param selection eddy.Selection
---@return eddy.Batch
local function parse(name, text, selection)
  local handle, start, from = C.batch_new(), ffi.cast("const char *", text), 1
  while from <= #text do
    local to = text:find("\n", from, true) or #text + 1
    C.batch_append_message(handle, start + (from - 1), to - from, JSON, selection.handle)
    from = to + 1
  end
  return Batch.new({ name = name } --[[@as table]], handle)
end

local function read_nothing() end

---@param address string
---@param paths { key?: string, value?: string, headers?: string }
---@param encoder eddy.Encoder
---@return eddy.MessageMaker
return function(address, paths, encoder)
  local fields, read = {}, {}
  for _, part in ipairs { "key", "value", "headers" } do
    fields[#fields + 1], read[part] =
      paths[part], paths[part] and field.reader(paths[part], part == "key") or read_nothing
  end
  local selection, has_warned = Selection.new { fields = fields }, paths.key == nil

  ---@param outgoing ffi.cdata*
  ---@param headers any
  ---@return eddy.Error?
  local function add_headers(outgoing, headers)
    if json.type(headers) ~= "object" then
      local text = "%s: the headers at %s must be an object; got %s"
      return errors.bare("invalid", text:format(address, errors.show(paths.headers), errors.show(headers)))
    end
    for name, value in require "eddy.base.sorted_pairs"(headers) do
      local text = text_of(value)
      C.outgoing_add_header(outgoing, name, #name, text, text and #text or 0)
    end
  end

  ---@param batch eddy.Batch
  ---@param index integer
  ---@param result any
  ---@return any value its bytes; nil for a tombstone
  ---@return integer size
  ---@return eddy.Error? err
  local function value_of(batch, index, result)
    if encoder.is_plain and not paths.value then
      return batch.handle.text + batch.events[index].text_start, batch.events[index].text_size
    end
    local part = read.value(result)
    if paths.value and type(part) == "nil" then return nil, 0 end
    local value, err = encoder:message(paths.value and json.encode(part) or batch:raw(index) --[[@as string]])
    return value, value and #value or 0, err
  end

  ---@param outgoing ffi.cdata*
  ---@param batch eddy.Batch
  ---@param index integer
  ---@return eddy.Error?
  local function add(outgoing, batch, index)
    local result, err = batch:next_event(index, batch.count)
    if err then return err end
    local key, headers = text_of(read.key(result)), read.headers(result)
    local value, size, refusal = value_of(batch, index, result)
    refusal = refusal or type(headers) ~= "nil" and add_headers(outgoing, headers) or nil
    if refusal then return refusal end
    if not key and not has_warned then
      has_warned = true
      local text = "%s: a result has no field %s, so its message has no key and may go to any partition"
      require("eddy.runtime.log").warn(text:format(address, errors.show(paths.key)))
    end
    C.outgoing_add(outgoing, key, key and #key or 0, value, size)
  end

  return function(outgoing, text, refused)
    local batch = parse(address, text, selection)
    for index = 0, batch.count - 1 do
      local err = add(outgoing, batch, index)
      if err then Publisher.refuse(outgoing, refused, err) end
    end
    batch:abandon()
  end
end
