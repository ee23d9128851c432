-- The checksum on what the cluster stores in JetStream, from format 2 on.
--
--   a stored message = the format's number, a space, 16 hexadecimal digits, a space, the content
local errors = require "eddy.base.errors"
local hash = require "eddy.base.hash"

local FORMAT = "2"

local checksum = { BYTES = #FORMAT + 18 }

---@param content string
---@return string
function checksum.seal(content) return FORMAT .. " " .. bit.tohex(hash.of_text(content), 16) .. " " .. content end

---Raises if a later version has written the message.
---@param message eddy.StoredMessage
---@return string? content nil if it is damaged
function checksum.open(message)
  local format, digits, start = message.body:match "^(%d+) (%x+) ()"
  local content = start and message.body:sub(start)
  if not content or digits ~= bit.tohex(hash.of_text(content), 16) then return nil end
  if format == FORMAT then return content end
  error(errors.bare("io", ("%s has format %s, which this version cannot read"):format(message.subject, format)))
end

---@param stream string
---@param message eddy.StoredMessage
---@param fault? string
---@return eddy.Error
function checksum.damage(stream, message, fault)
  local text = "the stream %s is damaged: message %d, on %s, %s"
  return errors.bare("io", text:format(stream, message.sequence, message.subject, fault or "fails its checksum"))
end

return checksum
