-- What `eddy.event()` tells of a NATS message besides its body.
local details = {}

---@param message eddy.StoredMessage
---@return string # which is cheaper to pass to another cell than what `read` makes of it
function details.pack(message)
  return message.headers == "" and message.subject or message.subject .. " " .. message.headers
end

---@param packed string
---@return { topic: string, headers: table<string, string> } # the values of a repeated header are joined by ", "
function details.read(packed)
  local headers, space = {}, packed:find(" ", 1, true)
  if not space then return { topic = packed, headers = headers } end
  for name, value in packed:sub(space + 1):gmatch "([^:\r\n]+):[ \t]*([^\r\n]*)" do
    headers[name] = headers[name] and headers[name] .. ", " .. value or value
  end
  return { topic = packed:sub(1, space - 1), headers = headers }
end

return details
