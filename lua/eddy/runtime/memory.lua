-- Decides whether a handler that has passed the memory limit fails. host/cell/budget.h has the rule.
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local options = require "eddy.base.options"
local watchdog = require "eddy.runtime.watchdog"
local C = require("eddy.base.host").bind "cell/budget"

local memory = {}

local UNITS = { [""] = 1, K = 2 ^ 10, M = 2 ^ 20, G = 2 ^ 30, T = 2 ^ 40 }
local LEAST_LIMIT = 8 * UNITS.M

---@return integer verdict
function memory.collect()
  collectgarbage()
  return C.budget_review()
end

---@param id integer a cell's
local function ask_to_collect(id) C.cell_post(C.runtime_cell(cell.runtime, id), C.TOKEN_COLLECT, 0, nil) end

---A cell that cannot load the app ends the run, and the main cell has shown that the top level fits.
---@return boolean
local function is_starting() return declarations.open and not declarations.is_aside() and not cell.is_main end

---@return eddy.Error
local function excess_error()
  local text = "the app holds %.0f MB, and --memory-limit is %.0f MB"
  return errors.new("memory", text:format(math.ceil(C.budget_used() / UNITS.M), C.budget_limit() / UNITS.M))
end

memory.excess_error = excess_error

---@return eddy.Error?
local function review()
  local verdict = memory.collect()
  if verdict == C.BUDGET_KEPT then return nil end
  for _, id in ipairs(cell.others()) do
    ask_to_collect(id)
  end
  if is_starting() then return C.budget_excuse() end
  if verdict == C.BUDGET_IN_DOUBT then return nil end
  -- What the handler leaves behind would count against the other cells for as long as this one is idle.
  ask_to_collect(cell.id)
  return excess_error()
end

-- Once intake is refused, the next collection is worth its cost only after some of the held things have ended.
local held_when_judged, SHARE_STILL_HELD = math.huge, 31 / 32

---@type table<eddy.HandlerKind, true>
local admitted_kinds = {}

---Handlers of this kind have passed `judge_intake`, and so fail only once the limit is far passed.
---@param kind eddy.HandlerKind
function memory.admit(kind) admitted_kinds[kind] = true end

---@return eddy.Error? # what the running handler is to fail with
function memory.judge()
  local err = review()
  if admitted_kinds[watchdog.heartbeat.kind] and not C.budget_is_far_passed() then return nil end
  if err then held_when_judged = math.huge end
  return err
end

---As `judge`, for what is to be held without a handler that could be interrupted. It collects only now and then.
---@param held number how many such things the cell holds
---@return eddy.Error?
function memory.judge_intake(held)
  local standing = C.budget_standing()
  if standing == C.BUDGET_IN_DOUBT or held < held_when_judged * SHARE_STILL_HELD then
    held_when_judged = held
    return review()
  end
  return standing == C.BUDGET_PASSED and excess_error() or nil
end

---Whether what was taken on before the limit was passed has to stop growing too.
---@return boolean
function memory.is_far_passed() return C.budget_is_far_passed() end

---What is held now was admitted by an earlier run, so only growth from here on counts towards `is_far_passed`.
function memory.note_recovery() C.budget_note_recovery() end

---Makes a block for eddy's own bookkeeping, which may be as large as the limit. The handler is judged afterwards.
---@generic T
---@param make fun(first: any, second: any): T must not wait or raise
---@param first? any
---@param second? any
---@return T
function memory.grant(make, first, second)
  local previous = C.budget_grant_all(true)
  local made = make(first, second)
  C.budget_grant_all(previous)
  return made
end

---@type eddy.Check
local function check_size(text)
  local digits, unit = text:upper():match "^([%d.]+) *([KMGT]?)I?B?$"
  local bytes = tonumber(digits) and tonumber(digits) * UNITS[unit]
  return bytes and bytes >= LEAST_LIMIT and math.min(bytes, 2 ^ 60) or nil, 'a size from 8MB up, such as "512MB"'
end

---@param given string the value of `--memory-limit`
function memory.limit(given) C.budget_set_limit(options.argument("--memory-limit", check_size, given)) end

return memory
