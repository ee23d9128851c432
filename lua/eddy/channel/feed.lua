-- `http.feed`: a channel's calls for browsers and other processes, over three transports at one URL.
--
-- A client that gives `?after=` is first told its cursor, as `{ cursor, missed }`, and can come back with it.
local Backlog = require "eddy.channel.backlog"
local Keepalive = require "eddy.runtime.keepalive"
local access = require "eddy.http.access"
local future = require "eddy.runtime.future"
local guard = require "eddy.runtime.guard"
local headers = require "eddy.http.headers"
local host = require "eddy.base.host"
local json = require "eddy.json"
local lifecycle = require "eddy.runtime.lifecycle"
local options = require "eddy.base.options"
local response = require "eddy.http.response"
local websocket = require "eddy.http.websocket"
local C = host.bind "net/socket"

local feed = {}

local receiving = Keepalive.new "work"

-- Proxies commonly end a request that has been silent for 30 s or a minute.
local HEARTBEAT_MS, POLL_MS = 15000, 25000
local GOING_AWAY, TOO_SLOW = 1001, 1013
local UNCACHED = "cache-control: no-store\r\n"
local EVENT_STREAM = "content-type: text/event-stream\r\nx-accel-buffering: no\r\n" .. UNCACHED

---@class eddy.FeedClient: eddy.Follower
---@field backlog eddy.Backlog
---@field site eddy.Site
---@field socket eddy.Socket
---@field working eddy.Keepalive its connection's
---@field format? eddy.FrameFormat
---@field chunks? eddy.Connection the one that frames its writes, if they are a response's body
---@field greeting string|false
---@field missed boolean

lifecycle.on("stop", function()
  for _, backlog in pairs(Backlog.all) do
    backlog:notify_all()
  end
end)

---@param client eddy.FeedClient
local function wake(client) client.socket:notify() end

---Writes what the client has space for. It runs for all clients in a row, which is far quicker than waking each.
---@param client eddy.FeedClient
local function push(client)
  local backlog, socket = client.backlog, client.socket
  while socket:is_writable() and not socket:is_full() and not backlog:has_lost(client) do
    local text = backlog:take(client, client.format)
    if not text then break end
    if client.chunks then
      client.chunks:write_chunk(text)
    else
      C.socket_write(socket.handle, text, #text)
    end
    socket:flush()
  end
  if backlog:has_lost(client) or lifecycle.reached.stop then wake(client) end
end

---Sends frames until the client has gone or is too far behind. It outlasts a drain, to pass on what is published then.
---@param client eddy.FeedClient
---@param format eddy.FrameFormat
---@param on_alarm? fun()
local function stream(client, format, on_alarm)
  local backlog, socket = client.backlog, client.socket
  client.format, client.catch_up = format, push
  backlog:follow(client, function()
    while true do
      push(client)
      if not socket:is_writable() or socket.state.ended or backlog:has_lost(client) then return end
      local is_ending = lifecycle.reached.stop or client.site.closing and not lifecycle.reached.drain
      if is_ending and client.last == backlog.last then return end
      if on_alarm and socket.state.alarmed then on_alarm() end
      socket:wait "a feed"
    end
  end)
end

---JSON has no line break but as an escape, so a frame cannot end its event early.
---@type eddy.FrameFormat
local function as_event(frame, number, backlog) return "data: " .. frame .. "\nid: " .. backlog:cursor(number) .. "\n\n" end

---@type eddy.FrameFormat
local function as_element(frame) return "," .. frame end

---@param client eddy.FeedClient
---@param connection eddy.Connection
---@return eddy.Response
local function serve_events(client, connection)
  client.chunks = connection
  if client.is_linked then C.socket_be_patient(client.socket.handle) end
  return response.raw(200, function(write)
    local function heartbeat()
      if not client.socket:is_full() then write ":\n\n" end
      C.socket_set_alarm(client.socket.handle, HEARTBEAT_MS)
    end
    heartbeat()
    if client.greeting then write("event: cursor\ndata: " .. client.greeting .. "\n\n") end
    client.working:set(false)
    stream(client, as_event, heartbeat)
  end, EVENT_STREAM)
end

---@param client eddy.FeedClient
---@param at_once boolean
---@return eddy.Response
local function serve_poll(client, at_once)
  local backlog, socket, frames = client.backlog, client.socket, nil
  C.socket_set_alarm(socket.handle, POLL_MS)
  backlog:follow(client, function()
    while not backlog:has_lost(client) do
      frames = backlog:take(client, as_element)
      if frames or at_once or socket.state.alarmed or socket.state.ended or client.site.closing then return end
      socket:wait "a feed"
    end
  end)
  local format = '{"cursor":"%s","missed":%s,"frames":[%s]}\n'
  local body = format:format(backlog:cursor(client.last), client.missed, (frames or ""):sub(2))
  return response.raw(200, body, headers.JSON .. UNCACHED)
end

---@param text string
---@return any # its value if it is JSON, else the text
local function read_message(text)
  local ok, value = pcall(json.decode, text)
  if ok then return value end
  return text
end

---@param client eddy.FeedClient
---@param socket eddy.WebSocket
---@param receive? function
local function serve_socket(client, socket, receive)
  socket.outlasts_drain = true
  if client.greeting then socket:send(client.greeting) end
  future.task(function()
    for text in socket:messages() do
      if receive then
        receiving:add(1)
        guard.call("a feed's receive failed", receive, read_message(text), socket.request)
        receiving:add(-1)
      end
    end
  end)
  stream(client, websocket.frame)
  socket:close(client.backlog:has_lost(client) and TOO_SLOW or GOING_AWAY)
end

---@param request eddy.HttpRequest
---@return boolean
local function wants_client(request) return request.method ~= "POST" and request.query.client ~= nil end

---@class eddy.FeedOptions
---@field receive? fun(message: any, request: eddy.HttpRequest) takes what browsers send
---@field origins? string|string[] other sites whose pages may use it
---@field token? string required as a bearer token, or as `?access_token=`

---@param backlog eddy.Backlog
---@param settings eddy.FeedOptions
---@param trusts_links? boolean a client that says so is another process, which publishers wait for
---@return fun(request: eddy.HttpRequest, connection: eddy.Connection): eddy.Response?
function feed.handler(backlog, settings, trusts_links)
  return function(request, connection)
    if wants_client(request) then
      return response.raw(200, host.embedded "lua/eddy/channel/feed_client.js", "content-type: text/javascript\r\n")
    end
    local after = request.headers["last-event-id"] or request.query.after
    local last, missed = backlog:locate(after)
    ---@type eddy.FeedClient
    local client = {
      backlog = backlog,
      site = connection.site,
      socket = connection.socket,
      working = connection.working,
      catch_up = wake,
      last = last,
      missed = missed,
      is_linked = trusts_links and request.query.link ~= nil,
      greeting = request.query.after ~= nil and json.encode { cursor = backlog:cursor(last), missed = missed },
    }
    if websocket.is_asked(request, connection) then
      return websocket.serve(
        request,
        connection,
        function(socket) serve_socket(client, socket, settings.receive) end,
        {}
      )
    end
    if (request.headers.accept or ""):find("text/event-stream", 1, true) then
      return serve_events(client, connection)
    end
    return serve_poll(client, missed or after == "now" or request.method == "HEAD" or request.query.wait == "false")
  end
end

local SCHEMA = { receive = options.callable, origins = access.check_origins, token = access.check_token }

---@param channels eddy.Channel[]
---@param given_options? eddy.FeedOptions
---@return eddy.Builtin
function feed.route(channels, given_options)
  local settings = options.check("http.feed", given_options, SCHEMA)
  local function receive(request) settings.receive(read_message(request.body), request) end
  local handlers = { GET = feed.handler(Backlog.of(channels), settings), POST = settings.receive and receive }
  return { handlers = handlers, rules = settings, on_main = true, is_open = wants_client }
end

return feed
