-- Stands in for eddy.connectors.nats.link: a connection to the model server, which delays, loses and repeats.
local PATIENCE_MS, RECONNECT_MS = 300, 50

local Link = { most_bytes = 4096 }
Link.__index = Link

function Link.new(process, server)
  local self = { process = process, world = process.world, server = server, id = process.name, serial = 0 }
  self.interruptions, self.subscriptions, self.waits, self.sent_until, self.arrives_until = 0, {}, {}, 0, 0
  return setmetatable(self, Link)
end

function Link:unique()
  self.serial = self.serial + 1
  return self.id .. "-" .. self.serial
end

function Link:note_interruption() self.interruptions = self.interruptions + 1 end

function Link:is_connected() return self.run == self.server.runs end

function Link:connect()
  if self:is_connected() then return nil end
  if not self.server.is_up or self.world.now < (self.retry_at or 0) then return "cannot reach the server" end
  self.run = self.server.runs
  for _, subscription in ipairs(self.subscriptions) do
    table.insert(self.server.subscriptions, subscription)
  end
end

local function remove_all(list, is_unwanted)
  local kept = {}
  for _, item in ipairs(list) do
    kept[#kept + 1] = not is_unwanted(item) and item or nil
  end
  return kept
end

-- The server has crashed, or this process has.
function Link:disconnect()
  self.run, self.retry_at = nil, self.world.now + RECONNECT_MS
  self.server.subscriptions = remove_all(self.server.subscriptions, function(each) return each.link == self end)
  self.process:after(0, function()
    self:note_interruption()
    for _, finish in ipairs(self.waits) do
      finish()
    end
  end)
end

function Link:delay_ms()
  return self.server.is_faulty and self.world:chance(0.003) and self.world:between(50, 500) or self.world:between(1, 3)
end

-- Each direction keeps its order.
function Link:toward_server(callback)
  local world, run = self.world, self.run
  self.sent_until = math.max(self.sent_until, world.now + self:delay_ms())
  world:after(self.sent_until - world.now, function() return run == self.server.runs and callback() end)
end

function Link:toward_process(callback)
  local world, run = self.world, self.run
  if self.server.is_faulty and world:chance(0.003) then return end
  self.arrives_until = math.max(self.arrives_until, world.now + self:delay_ms())
  self.process:after(self.arrives_until - world.now, function() return run == self.run and callback() end)
end

function Link:arrive(subscription, body, subject, reply, status)
  self:toward_process(
    function() return subscription.receive and subscription.receive(body, subject, reply or "", status or 0, "") end
  )
end

function Link:subscribe(subject, receive)
  local subscription = { link = self, subject = subject, receive = receive }
  table.insert(self.subscriptions, subscription)
  if self:is_connected() then table.insert(self.server.subscriptions, subscription) end
  return function()
    local function is_this(each) return each == subscription end
    subscription.receive, self.subscriptions = nil, remove_all(self.subscriptions, is_this)
    self.server.subscriptions = remove_all(self.server.subscriptions, is_this)
  end
end

function Link:publish(subject, body, reply)
  if self:connect() then return false end
  self:toward_server(function() self.server:handle(subject, body, reply) end)
  return true
end

-- Until `finish` is called, the connection is lost, or the patience runs out.
function Link:wait_for(start)
  local fiber, is_over = self.process.modules["eddy.runtime.fiber"], false
  local waiter = fiber.prepare "a request"
  local function finish()
    if not is_over then fiber.wake(waiter) end
    is_over = true
  end
  local alarm = self.process:after(PATIENCE_MS, finish)
  table.insert(self.waits, finish)
  start(finish)
  fiber.suspend(waiter)
  alarm.callback, self.waits = false, remove_all(self.waits, function(each) return each == finish end)
end

function Link:await(signal)
  local is_over = false
  local function finish() return is_over or signal:notify() end
  local alarm = self.process:after(PATIENCE_MS, finish)
  table.insert(self.waits, finish)
  signal:wait "a reply"
  is_over, alarm.callback, self.waits = true, false, remove_all(self.waits, function(each) return each == finish end)
end

function Link:request(request, on_answer)
  local server, world, run = self.server, self.world, self.run
  local subject, body, id, after, reply, unsubscribe =
    request.subject, request.body, request.id, request.after, nil, nil
  if subject:find "^_INBOX" then
    reply = "_INBOX." .. self:unique()
    unsubscribe = self:subscribe(reply, function(answer) on_answer(answer) end)
  end
  self:toward_server(function()
    local answer, has_no_responder = server:handle(subject, body, reply, id, after)
    if answer or has_no_responder then self:toward_process(function() on_answer(answer) end) end
  end)
  -- As when it was first sent through another server of a cluster.
  if server.is_faulty and subject:find "^eddy%." and world:chance(0.03) then
    world:after(
      world:between(1, 600),
      function() return run == server.runs and server:handle(subject, body, nil, id, after) end
    )
  end
  return unsubscribe
end

function Link:exchange(requests)
  local cause, left, is_over, unsubscribe = self:connect(), 0, false, nil
  if cause then return cause end
  self:wait_for(function(finish)
    for _, request in ipairs(requests) do
      request.answer, left = nil, left + (request.is_unanswered and 0 or 1)
      unsubscribe = self:request(request, function(answer)
        if is_over or request.is_unanswered or request.answer then return end
        request.answer, request.has_no_responder, left = answer, not answer, left - 1
        cause = cause or not answer and "nobody listens" or nil
        if left == 0 then finish() end
      end)
    end
  end)
  is_over = true
  if unsubscribe then unsubscribe() end
  return cause or left > 0 and "no answer" or nil
end

return Link
