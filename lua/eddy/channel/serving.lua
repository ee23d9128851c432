-- `--serve`: a server with each channel's feed, its methods, and the batches of calls that `--connect` sends.
--
-- A batch is a POST to /NAME?link=ID of an array of `[number, method, arguments]`. The response has a line for each
-- call that answers or fails, `[number, ok, value]`, as they come; and `[]` once all are queued, when the next may go.
local Backlog = require "eddy.channel.backlog"
local arguments = require "eddy.channel.arguments"
local declare_server = require "eddy.http.server"
local errors = require "eddy.base.errors"
local feed = require "eddy.channel.feed"
local future = require "eddy.runtime.future"
local headers = require "eddy.http.headers"
local json = require "eddy.json"
local response = require "eddy.http.response"
local url = require "eddy.http.url"

local MOST_LINKS = 4096

---By link, the last call that was taken, so that a batch sent again after a break is not run twice. When the first
---table is full it becomes the second.
---@type table<string, integer>, table<string, integer>, integer
local recent, older, recent_count = {}, {}, 0

---@param link string
---@param number integer
---@return boolean
local function is_new(link, number)
  if number <= (recent[link] or older[link] or 0) then return false end
  if not recent[link] and recent_count == MOST_LINKS then
    recent, older, recent_count = {}, recent, 0
  end
  recent[link], recent_count = number, recent_count + (recent[link] and 0 or 1)
  return true
end

---@param number integer
---@param ok boolean
---@param value any
---@return string
local function outcome_line(number, ok, value)
  local readable = require("eddy.base.bytes").readable
  local sent = ok and value or not ok and { kind = value.kind, message = readable(value.message), value = value.value }
  if ok then sent = value == nil and json.null or value end
  local encoded, text = pcall(json.encode, sent)
  if encoded then return ("[%d,%s,%s]\n"):format(number, ok, text) end
  return outcome_line(number, false, ok and text or errors.bare(value.kind, value.message))
end

---@param channel eddy.Channel
---@param publisher table
---@param call table
---@return eddy.Future?
local function publish(channel, publisher, call)
  return publisher[arguments.method_of(channel, call[2]).name](arguments.spread(call[3]))
end

---@param channel eddy.Channel
---@param request eddy.HttpRequest
---@param connection eddy.Connection
---@return eddy.Response
local function take_batch(channel, request, connection)
  local link, calls, socket = request.query.link, request:json(), connection.socket
  if not link or #link > 64 or type(calls) ~= "table" then
    return response.plain(400, "POST a JSON array of arguments to /CHANNEL/METHOD")
  end
  for _, call in ipairs(calls) do
    if type(call) ~= "table" or type(call[1]) ~= "number" then return response.plain(400, "a call has no number") end
  end
  return response.raw(200, function(write)
    local publisher, lines, pending = channel:publisher(), {}, 0
    for _, call in ipairs(calls) do
      local ok, outcome = true, nil
      if is_new(link, call[1]) then
        ok, outcome = pcall(publish, channel, publisher, call)
      end
      if not ok then
        lines[#lines + 1] = outcome_line(call[1], false, errors.capture(outcome))
      elseif outcome then
        pending = pending + 1
        future.watch(outcome, function(settled)
          lines[#lines + 1], pending = outcome_line(call[1], future.outcome(settled)), pending - 1
          socket:notify()
        end)
      end
    end
    lines[#lines + 1] = "[]\n"
    while #lines > 0 or pending > 0 and not socket.state.ended do
      local text = table.concat(lines)
      lines = {}
      if text ~= "" then
        write(text)
      else
        socket:wait "a served call"
      end
    end
  end, headers.JSON_LINES)
end

---@param method eddy.Signature
---@param call function
---@param request eddy.HttpRequest
---@return eddy.Response?
local function take_call(method, call, request)
  local list = request.body ~= "" and request:json() or json.array()
  local ok, outcome = pcall(function() return call(arguments.spread(list)) end)
  if not ok then
    local err = errors.capture(outcome)
    if err.kind == "invalid" then response.blame_client(err.message) end
    if err.kind == "full" then return response.UNAVAILABLE end
    error(err)
  end
  if not method.returns then return nil end
  local value = outcome:await()
  return response.raw(200, json.encode(value == nil and json.null or value) .. "\n", headers.JSON)
end

---@param channels eddy.Channel[]
---@param place string
---@param token? string
local function declare(channels, place, token)
  local routes, rules = {}, { token = token }
  for _, channel in ipairs(channels) do
    local path, publisher = "/" .. url.encode(channel.name), channel:publisher()
    local function batch(request, connection) return take_batch(channel, request, connection) end
    routes[path] = { handlers = { GET = feed.handler(Backlog.of { channel }, {}, true), POST = batch }, rules = rules }
    for name, method in pairs(channel:as_declared().methods) do
      local function call(request) return take_call(method, publisher[name], request) end
      routes[path .. "/" .. url.encode(name)] = { handlers = { POST = call }, rules = rules }
    end
  end
  declare_server("--serve " .. place, { listen = place, routes = routes })
end

return { declare = declare }
