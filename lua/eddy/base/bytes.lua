-- Bytes that may not be text, made fit for JSON and the log.
local ffi = require "ffi"
local C = require("eddy.base.host").bind "value/readable"

ffi.cdef "size_t strspn(const char *text, const char *accepted);"

local BASE64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

local bytes = {}

---Several times as fast as a Lua pattern.
---@param text string
---@return string[] lines without their ends; empty ones too
function bytes.split_lines(text)
  local lines, count, start = {}, 0, 1
  while start <= #text do
    local stop = text:find("\n", start, true) or #text + 1
    count = count + 1
    lines[count], start = text:sub(start, stop - 1), stop + 1
  end
  return lines
end

---For text that comes in pieces.
---@param on_line fun(line: string) gets each whole line without its LF
---@return fun(piece: string)
function bytes.line_splitter(on_line)
  local parts = {}
  return function(piece)
    local position = 1
    while true do
      local line_end = piece:find("\n", position, true)
      if not line_end then break end
      local line = piece:sub(position, line_end - 1)
      if parts[1] then
        line, parts = table.concat(parts) .. line, {}
      end
      position = line_end + 1
      on_line(line)
    end
    if position <= #piece then parts[#parts + 1] = piece:sub(position) end
  end
end

---@param text string
---@return boolean
function bytes.is_utf8(text) return C.readable_copy(nil, text, #text) == #text end

---With each byte that is not part of a UTF-8 character written as `\xNN`.
---@param text string
---@return string
function bytes.readable(text)
  local size = C.readable_copy(nil, text, #text)
  if size == #text then return text end
  local copy = ffi.new("char[?]", size)
  return ffi.string(copy, C.readable_copy(copy, text, #text))
end

---As `readable`, and safe to hand to C as a string.
---@param text string
---@return string
function bytes.printable(text) return (bytes.readable(text):gsub("%z", "\\x00")) end

---@param text string
---@return string
function bytes.base64(text)
  local crypto = require("eddy.base.crypto").library
  local encoded = ffi.new("char[?]", math.ceil(#text / 3) * 4 + 1)
  return ffi.string(encoded, crypto.EVP_EncodeBlock(encoded, text, #text))
end

---@param text string
---@return string? # nil if it is not base64
function bytes.from_base64(text)
  local digits = tonumber(ffi.C.strspn(text, BASE64))
  local padding = #text % 4 == 0 and digits > 0 and text:match("^=?=?$", digits + 1)
  if not padding then return nil end
  local decoded = ffi.new("char[?]", #text)
  return ffi.string(decoded, require("eddy.base.crypto").library.EVP_DecodeBlock(decoded, text, #text) - #padding)
end

return bytes
