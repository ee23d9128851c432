-- The address of an actor by key: "Behaviour/key", as readable text from which both can be had again.
local errors = require "eddy.base.errors"
local percent_decode = require("eddy.base.address").unescape

local address = {}

local WORDS = { ["true"] = true, ["false"] = false, inf = math.huge, ["-inf"] = -math.huge }

---@param byte string
---@return string
local function escape_byte(byte) return ("%%%02X"):format(byte:byte()) end

---@param text string
---@return string
local function escape(text) return text:find "[%c%z/%%$]" and (text:gsub("[%c%z/%%$]", escape_byte)) or text end

---@param text string
---@return string
local function unescape(text) return text == "%" and "" or percent_decode(text) end

---@param text string
---@return any # nil if it spells no number or boolean
local function literal(text)
  if WORDS[text] ~= nil then return WORDS[text] end
  if (text:byte() or 0) > ("9"):byte() then return nil end
  local digits = text:match "^(-?%d+)LL$"
  if digits then return select(2, pcall(require("eddy.json").integer, digits)) end
  return text:find "^-?%d" and tonumber(text) or nil
end

---@param key any
---@return string
local function spell(key)
  local kind = type(key)
  if kind == "string" then
    if key == "" then return "%" end
    -- The string "42" is another key than the number.
    return literal(key) == nil and escape(key) or escape_byte(key) .. escape(key:sub(2))
  end
  if kind == "boolean" then return tostring(key) end
  if kind == "number" and key == key then
    local short = ("%.14g"):format(key == 0 and 0 or key)
    return tonumber(short) == key and short or ("%.17g"):format(key)
  end
  local digits = require("eddy.base.integer_text").digits(key)
  if not digits then errors.raise("invalid", "a key must be a string, number or boolean; got %s", errors.show(key)) end
  local exact = require("eddy.json").integer(digits --[[@as string]])
  return type(exact) == "number" and spell(exact) or digits .. "LL"
end

---@type table<string, string>
local prefixes = {}

---@param behaviour string its name
---@param key any
---@return string
function address.of(behaviour, key)
  prefixes[behaviour] = prefixes[behaviour] or escape(behaviour) .. "/"
  return prefixes[behaviour] .. spell(key)
end

-- Starting an actor asks about one address several times.
local last_text, last_behaviour, last_key

---@param text string
---@return string behaviour
---@return any key
function address.parse(text)
  if text == last_text then return last_behaviour, last_key end
  local slash = text:find("/", 1, true)
  local behaviour, spelled = text:sub(1, slash - 1), text:sub(slash + 1)
  local key = literal(spelled)
  if key == nil then key = unescape(spelled) end
  last_text, last_behaviour, last_key = text, unescape(behaviour), key
  return last_behaviour, key
end

return address
