-- One POST to an HTTP source: the outcomes of its events, and the answer once all are settled.
local headers = require "eddy.http.headers"
local response = require "eddy.http.response"

local ONE_RESULT, RESULTS = response.head(200, headers.JSON), response.head(200, headers.JSON_LINES)
local FAILED, UNAVAILABLE = response.head(500, headers.JSON), response.UNAVAILABLE

---@class eddy.Post
---@field request eddy.HttpRequest
---@field private connection eddy.Connection
---@field private results table<integer, string> by the index, from 1, of the first event that they came from
---@field private settled integer
---@field private failed integer[]|false the events that failed, from 1
---@field private is_cut_short boolean
local Post = {}
Post.__index = Post

---@param request eddy.HttpRequest
---@param connection eddy.Connection
---@return eddy.Post
function Post.new(request, connection)
  return setmetatable(
    { request = request, connection = connection, results = {}, settled = 0, failed = false, is_cut_short = false },
    Post
  )
end

---@private
---@param count integer of its events
---@return string head
---@return string body
function Post:answer(count)
  if self.is_cut_short then
    return UNAVAILABLE.head, UNAVAILABLE.body --[[@as string]]
  end
  if self.failed then
    table.sort(self.failed)
    return FAILED, '{"failed":[' .. table.concat(self.failed, ",") .. "]}\n"
  end
  local text = self.results[1] or ""
  if count == 1 then return text:find("\n", 1, true) == #text and ONE_RESULT or RESULTS, text end
  local parts = {}
  for index = 1, count do
    parts[#parts + 1] = self.results[index]
  end
  return RESULTS, table.concat(parts)
end

---@param batch eddy.Batch
---@param first integer
---@param count integer
---@param outcome eddy.Outcome
---@param detail any
function Post:settle(batch, first, count, outcome, detail)
  if outcome == "done" then
    self.results[first + 1] = detail
  elseif outcome == "released" then
    self.is_cut_short = true
  else
    self.failed = self.failed or {}
    table.insert(self.failed, first + 1)
  end
  self.settled = self.settled + count
  if self.settled == batch.count then self.connection:respond_late(self:answer(batch.count)) end
end

return Post
