-- `eddy.channel`: declared methods, whose calls reach every subscriber.
--
--   publisher ──> subscribers and feeds          or, under --connect:
--   publisher ──> link ──> the process that serves it ──> its feed ──> the subscribers and feeds here
local Signature = require "eddy.channel.signature"
local Subscriber = require "eddy.channel.subscriber"
local counts = require "eddy.channel.counts"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local invocation = require "eddy.runtime.invocation"
local options = require "eddy.base.options"

---@class eddy.Channel: eddy.Declaration
---@field name string
---@field what string
---@field methods table<string, eddy.Signature>
---@field answers boolean some method returns
---@field subscribers eddy.Subscriber[] those that get its calls
---@field named table<string, eddy.Subscriber>
---@field taps (eddy.Ref|eddy.Forwarder)[] told the channel's name, the method's and the arguments of each call
---@field link eddy.ChannelLink|false
---@field published any this cell's count of calls
---@field package pending? eddy.Channel what a reload is declaring in its place
local Channel = {}
Channel.__index = Channel

local channel = {}

---The route that `http.feed` gives. It is reached through a channel, since eddy.http may not depend on this folder.
---@param channels eddy.Channel[]
---@param given? eddy.FeedOptions
---@return eddy.Builtin
function Channel.feed_route(channels, given) return require("eddy.channel.feed").route(channels, given) end

---While a reload is evaluated, the new code holds this object too, but what it declares must not take effect yet.
---@return eddy.Channel
function Channel:as_declared() return declarations.is_aside() and self.pending or self end

---@param fresh eddy.Channel
function Channel:update(fresh)
  self.methods, self.answers, self.taps, self.pending = fresh.methods, fresh.answers, fresh.taps, nil
  self.subscribers, self.named = fresh.subscribers, fresh.named
end

---@param tap eddy.Ref|eddy.Forwarder
function Channel:add_tap(tap)
  local taps = self:as_declared().taps
  for _, known in ipairs(taps) do
    if known == tap then return end
  end
  taps[#taps + 1] = tap
end

---@return boolean # whether anything in this process takes its calls
function Channel:has_listeners() return (self:as_declared().subscribers[1] or self:as_declared().taps[1]) ~= nil end

---@param name string
---@param handlers table<string, function> one for each method
---@param given? eddy.SubscriberOptions
function Channel:subscribe(name, handlers, given)
  errors.require_colon(self, Channel, "Channel:subscribe")
  declarations.claim("subscriber", name)
  self = self:as_declared()
  if self.named[name] then errors.raise("invalid", '%s has two subscribers named "%s"', self.what, name) end
  local _, other = next(self.named)
  if self.answers and other then
    errors.raise(
      "invalid",
      '%s answers calls, so it takes one subscriber; it has "%s" and "%s"',
      self.what,
      other.name,
      name
    )
  end
  self.named[name] = Subscriber.new(self, name, handlers, given)
  if not (self.answers and self.link) then table.insert(self.subscribers, self.named[name]) end
  require("eddy.runtime.scope").on_end(function()
    if self.subscribers[#self.subscribers] == self.named[name] then table.remove(self.subscribers) end
    self.named[name] = nil
  end)
end

---@private
function Channel:require_answerer()
  if not self.answers or self.link or self.subscribers[1] then return end
  errors.raise("invalid", "%s answers calls, so it needs a subscriber, or --connect to a process with one", self.what)
end

function Channel:validate()
  if not declarations.immediate then self:require_answerer() end
end

---@param subscribers eddy.Subscriber[]
---@param index integer
---@param ... any
local function tell_from(subscribers, index, ...)
  -- Recursion, since a short loop here would keep the publisher's own from being compiled.
  if index > #subscribers then return end
  subscribers[index].ref:tell(...)
  return tell_from(subscribers, index + 1, ...)
end

---@private
---@param ... any
function Channel:tell_taps(...)
  for _, tap in ipairs(self.taps) do
    tap:tell(self.name, ...)
  end
end

---Queues a checked call for the subscribers and feeds of this process.
---@param method eddy.Signature
---@param ... any
---@return eddy.Future?
function Channel:deliver(method, ...)
  if self.taps[1] then self:tell_taps(method.name, ...) end
  if not method.returns or self.link then return tell_from(self.subscribers, 1, method.name, ...) end
  self:require_answerer()
  return self.subscribers[1].requests:request(method.name, ...)
end

---@private
---@param method eddy.Signature
---@param ... any
---@return eddy.Future?
function Channel:deliver_inline(method, ...)
  self:require_answerer()
  self:tell_taps(method.name, ...)
  local outcome
  for _, subscriber in ipairs(self.subscribers) do
    outcome = subscriber:call_inline(method, ...)
  end
  return outcome
end

---@private
---@param method eddy.Signature
---@param ... any
---@return eddy.Future?
function Channel:send_to_link(method, ...) return self.link:send(method, ...) end

---A plain table with a function for each method. One that returns gives a future.
---@param given? { sync?: boolean } `sync` runs the subscribers inside the call
---@return table<string, fun(...: any): eddy.Future?>
function Channel:publisher(given)
  errors.require_colon(self, Channel, "Channel:publisher")
  local is_inline = options.check(self.what .. ": publisher", given, { sync = options.boolean }).sync
  local deliver = self.link and self.send_to_link or is_inline and self.deliver_inline or self.deliver
  local publisher, published = {}, self.published
  for name, method in pairs(self:as_declared().methods) do
    publisher[name] = function(...)
      fiber.require_handler(method.what)
      method:check(...)
      local outcome = deliver(self, method, ...)
      published[0] = published[0] + 1
      return outcome
    end
  end
  return publisher
end

---The counts of calls in this process so far, over all of its cells.
---@return { published: integer, consumed: integer, failed: integer, subscribers: table<string, eddy.CallCounts> }
function Channel:stats()
  errors.require_colon(self, Channel, "Channel:stats")
  return counts.gather(self)
end

---@param name string
---@param methods table<string, { [integer]: string, returns?: string }> the types of each one's arguments and result
---@return eddy.Channel
function channel.declare(name, methods)
  local what = declarations.claim("channel", name)
  local self = setmetatable({
    name = name,
    what = what,
    methods = {},
    answers = false,
    subscribers = {},
    named = {},
    taps = {},
    link = false,
    published = counts.published(name),
  }, Channel)
  for method, declared in pairs(options.argument(what .. ": the methods", options.table, methods)) do
    self.methods[method] = Signature.new(name, method, declared)
    self.answers = self.answers or self.methods[method].returns ~= false
  end
  if not next(self.methods) then errors.raise("invalid", "%s needs at least one method", what) end
  self.link = invocation.value "connect" and require("eddy.channel.split").link_for(self) or false
  local held = declarations.add("channel", name, self)
  held.pending = held ~= self and self or nil
  return held
end

return channel
