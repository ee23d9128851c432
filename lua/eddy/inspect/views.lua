-- An actor and a window's open rows, as the inspector's page shows them. Values go as text, since a browser would round
-- their long numbers.
local json = require "eddy.json"
local options = require "eddy.base.options"
local peek = require "eddy.inspect.peek"
local redact = require "eddy.inspect.redact"
local show = require "eddy.inspect.show"
local shown = require "eddy.inspect.shown"

local views = {}

local STATE_WIDTH, USUAL_LIMIT, LARGEST_LIMIT = 60, 50, 1000

---@param path string
---@return table
function views.actor(path)
  local state, mailbox = peek.state(path), peek.mailbox(path)
  for index, message in ipairs(mailbox.messages) do
    mailbox.messages[index] = shown.value(message) --[[@as any]]
  end
  return { state = state and redact(show(state, STATE_WIDTH)), mailbox = mailbox }
end

---@alias eddy.KeyedRequest { name: string, key?: string, limit?: integer }

---Someone who types 7 may mean the number or the text, so both are looked for.
---@param request eddy.KeyedRequest
---@return table[] # as `peek.instances` gives them
function views.find(request)
  local limit = options.argument("the limit", options.count_up_to(LARGEST_LIMIT), request.limit or USUAL_LIMIT)
  if not request.key then return peek.instances(request.name, nil, limit) end
  local is_json, decoded = pcall(json.decode, request.key)
  local found = is_json and decoded ~= nil and peek.instances(request.name, decoded, limit) or {}
  return found[1] and found or peek.instances(request.name, request.key, limit)
end

---@param request eddy.KeyedRequest
---@return { rows: table<string, string>[] }
function views.rows(request)
  local rows = views.find(request)
  for _, row in ipairs(rows) do
    for column, value in pairs(row) do
      row[column] = shown.value(value)
    end
  end
  return { rows = rows }
end

return views
