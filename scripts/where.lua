-- Keeps the events that meet every condition: FIELD=VALUE, with =, !=, >, >=, <, <= or ~ (a Lua pattern), or a bare
-- FIELD that must be present. A VALUE is read as JSON if it is JSON, else as text.
-- eddy run :where -- type=login 'amount>500' geo.city
local cep = require "eddy.cep"
local eddy = require "eddy"

local function is(value) return value end
local MATCHERS =
  { ["="] = is, ["=="] = is, ["!="] = cep.ne, [">"] = cep.gt, [">="] = cep.ge, ["<"] = cep.lt, ["<="] = cep.le }

---@param operator string
---@param text string
---@return any
local function matcher(operator, text)
  if operator == "" and text == "" then return cep.present() end
  if operator == "~" then return cep.like(text) end
  local is_json, value = pcall(eddy.json.decode, text)
  if not is_json then value = text end
  if value == nil or value == eddy.json.null then return operator == "!=" and cep.present() or cep.absent() end
  return MATCHERS[operator](value)
end

---An integer beyond 64 bits, such as a SIM card's number, has the same double as its neighbours.
---@param text string
---@return boolean
local function is_long_integer(text)
  return text:find "^%-?[1-9]%d*$" ~= nil and #text > 19 and #text < 300 and type(eddy.json.decode(text)) == "number"
end

-- A pattern has one place for each field, so further conditions on a field are left to the script.
local where, others = {}, {}
for _, word in ipairs(eddy.args) do
  local path, operator, text = word:match "^%s*([^%s=!<>~]+)%s*([=!<>~]?=?)%s*(.-)%s*$"
  if not (MATCHERS[operator] or operator == "~" or operator == "" and text == "") then
    error(("a condition is FIELD, or FIELD, one of = != > >= < <= ~ and a value; got %s"):format(word), 0)
  end
  local read, expected = eddy.field(path), matcher(operator, text)
  if (operator:find "^=" or operator == "!=") and is_long_integer(text) then
    local function has_digits(values) return values[1] ~= nil and (values[1] == text) == (operator ~= "!=") end
    others[#others + 1] = { read = eddy.field(path, { digits = true }), meets = has_digits }
  elseif where[path] == nil and not path:find "^%d+$" then
    where[path] = expected
  else
    others[#others + 1] = { read = read, meets = cep.predicate { expected } }
  end
end
if #eddy.args == 0 then error("usage: eddy run :where -- CONDITION...", 0) end

eddy.loop(":where", {
  where = where,
  script = function(event)
    for _, condition in ipairs(others) do
      if not condition.meets { (condition.read(event)) } then return nil end
    end
    return event
  end,
})
