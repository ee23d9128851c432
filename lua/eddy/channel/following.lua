-- `--connect`: reads the feed of a channel that another process serves, and gives its calls to the subscribers here.
local Link = require "eddy.channel.link"
local arguments = require "eddy.channel.arguments"
local clock = require "eddy.runtime.clock"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local event_stream = require "eddy.http.event_stream"
local fiber = require "eddy.runtime.fiber"
local guard = require "eddy.runtime.guard"
local json = require "eddy.json"
local lifecycle = require "eddy.runtime.lifecycle"

---@class eddy.Following
---@field name string the channel's
---@field link eddy.ChannelLink
---@field began number
---@field cursor string|false
---@field failures integer

---@param name string
---@param text string
local function deliver(name, text)
  local channel, frame = declarations.find("channel", name), json.decode(text)
  local method = arguments.method_of(channel, frame.method)
  local function check_and_deliver(...)
    method:check(...)
    channel:deliver(method, ...)
  end
  check_and_deliver(arguments.spread(frame.args))
end

---@param link eddy.ChannelLink
local function release(link)
  link.is_held = false
  link.changed:notify()
end

---@param self eddy.Following
---@param data string
---@param id? string only the greeting has none
local function take_event(self, data, id)
  if id then
    self.cursor = id
    guard.call(self.link.what .. ": a call was not delivered", deliver, self.name, data)
    return
  end
  local greeting = json.decode(data)
  self.cursor, self.failures = greeting.cursor, 0
  self.link.outage:finish()
  self.link.outage:hurry()
  release(self.link)
  if greeting.missed then
    require("eddy.runtime.log").error(
      self.link.what .. " was down for too long: the subscribers here have missed calls"
    )
  end
end

---@param self eddy.Following
local function follow(self)
  local link = self.link
  local headers = { accept = "text/event-stream", authorization = link.headers.authorization }
  while true do
    local after = self.cursor or ("%dms"):format(clock.real() - self.began)
    local request = { url = link.address, query = { link = "", after = after }, headers = headers }
    local on_line = event_stream.reader(function(data, id) take_event(self, data, id) end)
    local ok, err = pcall(Link.read_lines, request, on_line, "service")
    self.failures = self.failures + 1
    release(link)
    link.outage:pause(ok and "the feed has ended" or errors.capture(err).message, self.failures, "drain")
  end
end

---@type table<string, eddy.Fiber>
local followers = {}

lifecycle.on("drain", function()
  for _, follower in pairs(followers) do
    fiber.cancel(follower, lifecycle.cancellation())
  end
end)

---@param channel eddy.Channel a connected one
local function declare(channel)
  local link = channel.link --[[@as eddy.ChannelLink]]
  local self = { name = channel.name, link = link, began = clock.real(), cursor = false, failures = 0 }
  local function launch()
    if followers[channel.name] then return end
    link.is_held = true
    followers[channel.name] = fiber.spawn(function() guard.call(link.what .. " failed", follow, self) end)
  end
  declarations.add("feed of a link", channel.name, { launch = launch })
end

return { declare = declare }
