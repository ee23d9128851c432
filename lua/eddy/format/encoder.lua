-- The options that say how results, which are lines of JSON, become a destination's bytes.
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local format = require "eddy.format"
local options = require "eddy.base.options"
local C = require("eddy.base.host").bind("format/compression", "format/encoder")

---@class eddy.Encoder
---@field handle any `struct encoder *`
---@field kind string the format
---@field name string equal for equal options; "" for plain JSON
---@field is_plain boolean it would leave each line as it is
---@field may_refuse boolean
---@field private what string
local Encoder = {}
Encoder.__index = Encoder

---What a destination adds to its own options.
---@type table<string, eddy.Check>
Encoder.OPTIONS = {
  format = options.one_of("json", "csv", "tsv", "text"),
  delimiter = format.OPTIONS.delimiter,
  columns = format.OPTIONS.columns,
  escape = options.boolean,
}

local COMPRESSIONS = { gz = C.COMPRESSION_GZIP, zst = C.COMPRESSION_ZSTD }
local size_out = ffi.new "size_t[1]"

---@param schema table<string, eddy.Check>
---@return table<string, eddy.Check> schema which has gained `Encoder.OPTIONS`
function Encoder.extend(schema)
  for name, check in pairs(Encoder.OPTIONS) do
    schema[name] = check
  end
  return schema
end

---@param what string names the destination in an error
---@param checked table options that have passed `Encoder.OPTIONS`, among any others
---@param file? string whose extension gives the default format, and the compression
---@return eddy.Encoder
function Encoder.new(what, checked, file)
  local found =
    format.decoder(what, { format = checked.format, delimiter = checked.delimiter, columns = checked.columns }, file)
  local _, compression = format.of_extension(file or "")
  local has_cells = found.kind == "csv" or found.kind == "tsv"
  if checked.escape ~= nil and not has_cells then
    errors.raise("invalid", "%s: escape goes with format=csv or tsv, not %s", what, found.kind)
  end
  local is_plain, escapes = found.kind == "json" and not compression, checked.escape ~= false
  local name = table.concat({ "", found.kind, checked.delimiter or "", checked.columns or "", tostring(escapes) }, "\n")
  return setmetatable({
    handle = ffi.gc(
      C.encoder_new(found.handle, COMPRESSIONS[compression] or C.COMPRESSION_NONE, escapes),
      C.encoder_free
    ),
    kind = found.kind,
    name = is_plain and "" or name,
    is_plain = is_plain,
    may_refuse = has_cells,
    what = what,
  }, Encoder)
end

---@return string
function Encoder:fault() return require("eddy.base.bytes").readable(ffi.string(C.encoder_fault(self.handle))) end

---One result as a message of its own, which a source with the same options reads back.
---@param line string JSON, without its newline
---@return string? message
---@return eddy.Error? refusal
function Encoder:message(line)
  if self.is_plain then return line end
  local text = C.encoder_message(self.handle, line, #line, size_out)
  if text ~= nil then return ffi.string(text, size_out[0]) end
  return nil, errors.bare("invalid", ("%s: %s"):format(self.what, self:fault()))
end

return Encoder
