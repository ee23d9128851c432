-- Takes requests to operators (stream/operator/requests.lua) to the owners of their partitions. On the main cell.
--
-- Every member hears each request, and only the owner answers. While a partition moves nobody does, so the request is
-- sent again. It has an id, so that the owner serves it once however long that takes.
local Link = require "eddy.connectors.nats.link"
local clock = require "eddy.runtime.clock"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local flow = require "eddy.flow"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local ownership = require "eddy.cluster.ownership"
local requests = require "eddy.stream.operator.requests"
local settings = require "eddy.cluster.settings"
local state = require "eddy.store.state"
local wait = require "eddy.runtime.wait"

local SUBJECT, PAUSE_MS = settings.live_prefix .. "requests", 100
local PATIENCE_MS = require("eddy.cluster.owner_wait").LONGEST_MS

local remote_requests = {}

---@type eddy.NatsLink
local link
---By id, the requests that this process has begun to serve: where to answer, and later the answer.
---@type table<string, { reply: string, answer?: string }>
local served = {}

---@param request eddy.OperatorRequest
---@param number integer
---@return any[]? # nil unless this process has the partition
local function serve(request, number)
  if not ownership.holds(number) then return nil end
  local ok, answers = xpcall(requests.send, errors.capture, request, number)
  if not ok and not state.is_refusal(errors.capture(answers)) then error(answers) end
  return ok and answers[1] ~= nil and answers or nil
end

---@param letter { id: string, partition: integer, request: eddy.OperatorRequest }
local function answer(letter)
  local each, ok, answers = served[letter.id], xpcall(serve, errors.capture, letter.request, letter.partition)
  if ok and not answers then
    served[letter.id] = nil
    return
  end
  each.answer = message.to_string(ok and { answers = answers } or { err = mail.portable(errors.capture(answers)) })
  if #each.answer > link.most_bytes then
    each.answer = message.to_string { err = errors.bare("full", "the answer is too large for NATS; ask for fewer") }
  end
  link:publish(each.reply, each.answer)
  clock.alarm(letter.request.changes_state and PATIENCE_MS or 0, function() served[letter.id] = nil end, nil, true)
end

---@param body string
---@param reply string
local function receive(body, _, reply)
  local ok, letter = pcall(message.from_string, body)
  if not (ok and type(letter) == "table" and letter.id and ownership.holds(letter.partition)) then return end
  local each = served[letter.id]
  if each and each.answer then return link:publish(reply, each.answer) end
  served[letter.id] = each or {}
  served[letter.id].reply = reply
  if not each then fiber.spawn(answer, letter) end
end

---@param request eddy.OperatorRequest
---@param number integer
---@return any[] answers
local function ask_owner(request, number)
  local body = message.to_string { id = link:unique(), partition = number, request = request }
  local give_up_at = clock.real() + PATIENCE_MS
  repeat
    local answers, sent = serve(request, number), { subject = SUBJECT, body = body }
    if answers then return answers end
    if not link:exchange { sent } then
      local reply = message.from_string(sent.answer)
      return reply.answers or error(reply.err)
    end
    wait.sleep(PAUSE_MS, "a request to another process")
  until clock.real() > give_up_at
  return errors.raise("timeout", "no process of the cluster answers for partition %d of %s", number, request.what)
end

---@param request eddy.OperatorRequest
---@return integer[] # the partitions that may have what it concerns
local function partitions_of(request)
  local numbers, is_listed = {}, {}
  for name, loop in pairs(declarations.all "loop") do
    for _, spec in ipairs(loop.plan.options.script) do
      if type(spec) == "table" and spec.what == request.what then
        local key = require("eddy.cluster.loops").is_undivided(loop) and name or request.key
        if key == nil then return state.all_partitions() end
        local number = state.partition_of(key)
        numbers[#numbers + 1], is_listed[number] = not is_listed[number] and number or nil, true
      end
    end
  end
  return numbers
end

---@param request eddy.OperatorRequest
---@return any[] answers
local function send(request)
  local all = {}
  for _, answers in ipairs(flow.map(partitions_of(request), function(number) return ask_owner(request, number) end)) do
    table.move(answers, 1, #answers, #all + 1, all)
  end
  return all
end

---Calling it again does nothing.
function remote_requests.launch()
  if link then return end
  link = Link.to(settings.url)
  link:subscribe(SUBJECT, receive)
  requests.route_with(send)
end

return remote_requests
