-- Lists, cancels, resumes and migrates a rule's instances, wherever they are. It is for a handler on any cell.
--
--   any cell ──> the main cell ──> in a cluster, the partition's owner ──> each engine (workflow/requests.lua)
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local field = require "eddy.value.field"
local future = require "eddy.runtime.future"
local json = require "eddy.json"
local mail = require "eddy.runtime.mail"
local options = require "eddy.base.options"
local requests = require "eddy.stream.operator.requests"

local MAIN = 0

local control = {}

---@param name string
---@return eddy.Rule
local function find_rule(name)
  return declarations.find("rule", name)
    or errors.raise("invalid", "there is no rule %s", options.unknown(tostring(name), declarations.all "rule"))
end

---@param request eddy.WorkflowRequest
---@return { count: integer, rows: table[] }
local function gather(request)
  for _, loop in pairs(declarations.all "loop") do
    for _, spec in ipairs(loop.plan.options.script) do
      if type(spec) == "table" and spec.what == request.what then loop:await_open() end
    end
  end
  local total = { count = 0, rows = json.array() }
  for _, answer in ipairs(requests.send_everywhere(request)) do
    total.count = total.count + answer.count
    table.move(
      answer.rows,
      1,
      math.min(#answer.rows, (request.limit or math.huge) - #total.rows),
      #total.rows + 1,
      total.rows
    )
  end
  return total
end

local ask_main = mail.procedure("eddy.rule.workflow.control", "a request to a rule", gather)

---@param name string
---@param key any
---@param request table
---@return { count: integer, rows: table[] }
local function ask(name, key, request)
  local what, rule = "rule:" .. request.action, find_rule(name)
  fiber.prepare(what)
  if key ~= nil and rule.key then request.key = field.check_key(key, rule.key) end
  request.what, request.changes_state = rule.what, request.action ~= "instances"
  if cell.id ~= MAIN then return ask_main(MAIN, request) end
  -- On a fiber of its own, as the caller may be an instance, and may be cancelled meanwhile.
  local answer = future.pending()
  future.watch(answer, type)
  fiber.spawn(function()
    local ok, result = xpcall(gather, errors.capture, request)
    if ok then future.succeed(answer, result) end
    if not ok then future.fail(answer, errors.capture(result)) end
  end)
  return answer:await()
end

---@param name string a rule's
---@param key? any default: all keys
---@param given? { limit?: integer, history?: boolean, state?: string }
---@return eddy.InstanceRow[]
function control.instances(name, key, given)
  given = given or {}
  return ask(name, key, { action = "instances", limit = given.limit, history = given.history, state = given.state }).rows
end

---@param name string
---@param key any
---@return integer count
function control.cancel(name, key)
  if key == nil and find_rule(name).key then errors.raise("invalid", "rule:cancel needs a key") end
  return ask(name, key, { action = "cancel" }).count
end

---@param name string
---@param key? any
---@param again? boolean
---@return integer count
function control.resume(name, key, again)
  return ask(name, key, { action = "resume", state = "parked", again = again }).count
end

---@param name string
---@param only_checks? boolean
---@return { count: integer, rows: { key: any, reason: string }[] } # how many move, and those that do not
function control.migrate(name, only_checks) return ask(name, nil, { action = "migrate", check = only_checks }) end

---@param name string
---@param text? string as typed: a key of several fields is a JSON list
---@return any # digits need no conversion, as they are the same key as their integer
function control.key_of_text(name, text)
  if not text then return nil end
  local key, ok, value = find_rule(name).key, pcall(json.decode, text)
  if type(key) == "table" and not options.is_callable(key) then
    return ok and value or errors.raise("invalid", 'a key of several fields is a JSON list, such as ["a",1]')
  end
  -- Such text may stand for a number or a boolean, or for itself.
  local is_other = ok and (type(value) == "boolean" or type(value) == "number" and value % 1 ~= 0)
  if is_other and control.instances(name, value, { limit = 1 })[1] then return value end
  return text
end

---Answers a request from the control socket.
---@param request table an eddy.WorkflowRequest, with the rule's name in `rule` and its `key` as text
---@return table
function control.serve(request)
  local name, action = request.rule, request.action
  local key = control.key_of_text(name, request.key)
  if action == "instances" then return { rows = control.instances(name, key, request) } end
  if action == "cancel" then return { count = control.cancel(name, key) } end
  if action == "resume" then return { count = control.resume(name, key, request.again) } end
  if action == "migrate" then return control.migrate(name, request.check) end
  return errors.raise("invalid", "unknown action %s", errors.show(action))
end

return control
