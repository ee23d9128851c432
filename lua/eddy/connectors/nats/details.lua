-- What `eddy.event()` tells of a NATS message besides its body.
local details = {}

---@param subject string
---@param lines string its headers, one "NAME: VALUE" to a line
---@return { topic: string, headers: table<string, string> } # the values of a repeated header are joined by ", "
function details.read(subject, lines)
  local headers = {}
  for name, value in lines:gmatch "([^:\r\n]+):[ \t]*([^\r\n]*)" do
    headers[name] = headers[name] and headers[name] .. ", " .. value or value
  end
  return { topic = subject, headers = headers }
end

return details
