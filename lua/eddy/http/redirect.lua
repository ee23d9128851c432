-- What a request becomes when it is redirected. The method changes as it does in a browser.
local url = require "eddy.http.url"

local FOLLOWED = { [301] = true, [302] = true, [303] = true, [307] = true, [308] = true }

-- Any other header may be a credential, such as `x-api-key`, so it goes only to the server that it was meant for.
local HARMLESS = {
  ["accept"] = true,
  ["accept-encoding"] = true,
  ["accept-language"] = true,
  ["cache-control"] = true,
  ["content-encoding"] = true,
  ["content-language"] = true,
  ["content-type"] = true,
  ["range"] = true,
  ["user-agent"] = true,
}

---@param request eddy.Outgoing
---@param status integer
---@param location string an absolute URL
---@return eddy.Outgoing? # nil if the status is no redirect
return function(request, status, location)
  if not FOLLOWED[status] then return nil end
  local method = request.method
  local becomes_get = status == 303 and method ~= "HEAD" or status <= 302 and method == "POST"
  local is_same_server = url.check(location) and url.is_same_server(request.url, location)
  local headers = {}
  for name, value in pairs(request.headers or {}) do
    local is_about_body = name:lower():find "^content%-"
    if (is_same_server or HARMLESS[name:lower()]) and not (becomes_get and is_about_body) then headers[name] = value end
  end
  local user = is_same_server and not location:find "^%a+://[^/?#]*@" and request.url:match "^%a+://([^/?#]*@)"
  return {
    method = becomes_get and "GET" or method,
    url = user and location:gsub("://", function() return "://" .. user end, 1) or location,
    headers = headers,
    body = not becomes_get and request.body or nil,
    content_type = becomes_get and "" or request.content_type,
    sends_certificate = is_same_server and request.sends_certificate or false,
  }
end
