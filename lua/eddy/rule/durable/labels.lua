-- The label by which a replay knows a recorded call. A changed secret, header or host leaves it as it is.
local Fingerprinter = require "eddy.base.fingerprint"
local ASIDE = require("eddy.rule.durable.history").ASIDE

local MOST_TARGET_BYTES, MOST_DEPTH = 200, 8

local labels = {}

---The instance's own calls come in a fixed order, so their function and target are enough.
---@param name string
---@param traits eddy.CallTraits
---@param first any
---@param second any
---@return string
function labels.own(name, traits, first, second)
  local target = first
  if traits.target then target = traits.target(first, second) end
  if type(target) ~= "string" then return name end
  return name .. " " .. target:sub(1, MOST_TARGET_BYTES):match "^[^?%z]*"
end

---Secrets come from the environment. The variables that count are those that the code names, so that every run of
---one version agrees on them.
---@param code eddy.Code
---@return string[] # in pairs: a pattern for a variable's value, and what stands for it
local function variables_of(code)
  local names = {}
  for name in (code.version and code.version.sources or ""):gmatch "[\"']([%u_][%u%d_]*)[\"']" do
    names[name] = os.getenv(name)
  end
  local variables = {}
  for name, value in require "eddy.base.sorted_pairs"(names) do
    -- A number or a letter could be anywhere by chance.
    if #value > 1 and not tonumber(value) then
      variables[#variables + 1], variables[#variables + 2] = value:gsub("%p", "%%%0"), "\0" .. name
    end
  end
  return variables
end

---@param value any
---@param variables string[]
---@param depth integer
---@return any # with the name of each variable in place of its value
local function mask(value, variables, depth)
  for at = 1, type(value) == "string" and #variables or 0, 2 do
    value = value:gsub(variables[at], variables[at + 1])
  end
  if type(value) ~= "table" or depth == MOST_DEPTH or Fingerprinter.is_name(value) then return value end
  local copy = {}
  for key, item in pairs(value) do
    copy[key] = mask(item, variables, depth + 1)
  end
  return copy
end

---@param replay? eddy.Replay
---@param label string
---@return boolean # whether it has the call under that label, finished or only begun
local function is_recorded(replay, label) return replay ~= nil and (replay:has(label) or replay:has(label .. " since")) end

---Two branches may make the same call, and each must get its own outcome.
---@param replay? eddy.Replay
---@param label string as format 1 has it, with no branch
---@param path string the branch's
---@return string
function labels.in_branch(replay, label, path) return is_recorded(replay, label) and label or label .. "@" .. path end

---The calls of tasks come in no fixed order, so their branch and their other arguments tell them apart.
---@param code eddy.Code the instance's
---@param replay? eddy.Replay
---@param path string the branch's
---@param name string
---@param traits eddy.CallTraits
---@param ... any
---@return string
function labels.aside(code, replay, path, name, traits, ...)
  local arguments, stem = { ... }, ASIDE .. labels.own(name, traits, ...) .. " "
  if traits.ignores_receiver then arguments[1] = nil end
  -- Format 1 took the arguments as they are.
  local whole = replay and stem .. Fingerprinter.new():of(arguments)
  if whole and is_recorded(replay, whole) then return whole end
  code.variables = code.variables or variables_of(code)
  local masked = mask(traits.arguments and traits.arguments(...) or arguments, code.variables, 0)
  return labels.in_branch(replay, stem .. Fingerprinter.new():of(masked), path)
end

return labels
