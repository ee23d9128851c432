-- Keeps passwords out of messages. A connector adds each secret that it reads, on the cell that reads it, and passes
-- every text of its library or its server through `hide`, since those may quote what they were given.

local MASK = "***"

---@return eddy.Secrets # a set that is empty, and apart from the connectors'
local function new()
  ---@class eddy.Secrets
  local set = {}
  ---Lua patterns, the longest first, so that a secret which holds another is hidden whole.
  ---@type string[]
  local patterns = {}
  ---@type table<string, true>
  local known = {}

  ---@param text? string nil and "" are passed over
  function set.add(text)
    if not text or text == "" or known[text] then return end
    known[text] = true
    local pattern = text:gsub("%p", "%%%0"):gsub("%z", "%%z")
    -- A short secret is hidden only as a whole word, since masking the "a" of every word would give it away.
    if text:find "^%w%w?%w?%w?%w?$" then pattern = "%f[%w]" .. pattern .. "%f[%W]" end
    patterns[#patterns + 1] = pattern
    table.sort(patterns, function(one, other) return #one > #other end)
  end

  ---@param text string
  ---@return string # with "***" for each secret
  function set.hide(text)
    for _, pattern in ipairs(patterns) do
      text = text:gsub(pattern, MASK)
    end
    return text
  end

  return set
end

---@class eddy.ConnectorSecrets: eddy.Secrets
local secrets = new()
secrets.new = new

---@param url string
---@return string # without its `USER:PASSWORD@`
function secrets.without_login(url) return (url:gsub("^(%s*[%w+]+://).*@", "%1"):gsub("^.*@", "")) end

return secrets
