-- `--serve` and `--connect`, which split an unchanged app over processes.
local access = require "eddy.http.access"
local declarations = require "eddy.runtime.declarations"
local endpoint = require "eddy.net.endpoint"
local errors = require "eddy.base.errors"
local invocation = require "eddy.runtime.invocation"
local options = require "eddy.base.options"
local url = require "eddy.http.url"

local split = {}

local token = os.getenv "EDDY_TOKEN"
token = token and token ~= "" and options.argument("EDDY_TOKEN", access.check_token, token) or nil

---@param flag "serve"|"connect"
---@param form string
---@param check eddy.Check
---@return { name: string, place: any }[]
local function parse(flag, form, check)
  local entries = {}
  for _, value in ipairs(invocation.values(flag)) do
    local names, place = value:match "^([^=]+)=(.*)$"
    place = names and check(place)
    if not place then errors.raise("invalid", "--%s takes CHANNEL,CHANNEL=%s", flag, form) end
    for name in names:gmatch "[^,]+" do
      entries[#entries + 1] = { name = name, place = place }
    end
  end
  return entries
end

---@type eddy.Check
local function check_server(text) return url.check(text:find "://" and text or "http://" .. text) end

local served, connected = parse("serve", "HOST:PORT", endpoint.check), parse("connect", "URL", check_server)

---@param channel eddy.Channel
---@return eddy.ChannelLink? # if it is connected
function split.link_for(channel)
  local found
  for _, entry in ipairs(connected) do
    if entry.name == channel.name and found then errors.raise("invalid", "--connect names %s twice", channel.what) end
    found = entry.name == channel.name and entry or found
  end
  if not found then return nil end
  local address = found.place:gsub("/+$", "") .. "/" .. url.encode(channel.name)
  return require("eddy.channel.link").new(channel, address, token)
end

---@param flag string
---@param name string
---@return eddy.Channel
local function find(flag, name)
  local known = declarations.all "channel"
  return known[name] or errors.raise("invalid", "--%s: the app has no channel %s", flag, options.unknown(name, known))
end

---Once the app has made its own declarations.
function split.declare()
  for _, entry in ipairs(connected) do
    local channel = find("connect", entry.name)
    if channel:has_listeners() then require("eddy.channel.following").declare(channel) end
  end
  local by_place, places = {}, {}
  for _, entry in ipairs(served) do
    local place = endpoint.format(entry.place)
    if not token and not url.is_loopback(entry.place.host) then
      errors.raise("invalid", "--serve: without EDDY_TOKEN only loopback is served, and %s is not loopback", place)
    end
    if not by_place[place] then places[#places + 1] = place end
    by_place[place] = by_place[place] or {}
    table.insert(by_place[place], find("serve", entry.name))
  end
  for _, place in ipairs(places) do
    require("eddy.channel.serving").declare(by_place[place], place, token)
  end
end

return split
