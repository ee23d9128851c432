-- `eddy.source`: where a loop's events come from. `eddy.stream.contract` says what each must do.
local address = require "eddy.base.address"
local contract = require "eddy.stream.contract"
local options = require "eddy.base.options"

local source = {}

---The module for each kind of address. Each has `new(name, options)`.
local SCHEMES = {
  azure = "eddy.connectors.azure.source",
  file = "eddy.connectors.file.source",
  http = "eddy.connectors.http.source",
  nats = "eddy.connectors.nats.source",
  queue = "eddy.connectors.queue.source",
}

---@param module string
---@param what any such as a path
---@param given? table
---@return eddy.Source
local function make(module, what, given)
  local made = require(module).new(what, given)
  made.recipe = made.recipe or { module, what, given or {} }
  return made
end

---@param given string|eddy.Source an address or a source
---@return eddy.Source
function source.resolve(given)
  if contract.is_source(given) then
    return given --[[@as eddy.Source]]
  end
  local is_address = options.satisfying(
    "an address or one of eddy.source",
    function() return type(given) == "string" end
  )
  local parsed = address.parse(options.argument("a source", is_address, given), SCHEMES)
  return make(SCHEMES[parsed.scheme], parsed.name, parsed.options)
end

---JSON events from a file, or with `format = "text"` a `{ line = ... }` for each line. `follow` tails it.
---@param path string "-" is standard input
---@param given? { format?: "json"|"text", follow?: boolean, start?: "beginning"|"end" }
---@return eddy.Source
function source.file(path, given) return make("eddy.connectors.file.source", path, given) end

---The embedded durable queue of that name. With `drain`, it ends once the queue is empty.
---@param name string
---@param given? { drain?: boolean, lease?: eddy.Duration }
---@return eddy.Source
function source.queue(name, given) return make("eddy.connectors.queue.source", name, given) end

---Listens for POSTs of JSON or JSON lines, and answers each once its events have settled.
---@param url string "http://HOST:PORT/PATH"
---@param given? { queue?: integer, max_body?: integer, max_connections?: integer, origins?: string[], token?: string }
---@return eddy.Source
function source.http(url, given)
  options.argument("source.http: the URL", options.string, url)
  if given ~= nil then options.argument("source.http: the options", options.table, given) end
  return make("eddy.connectors.http.source", (url:gsub("^http:", "")), given)
end

---Gives `{ time, count }` every `interval`.
---@param interval eddy.Duration
---@return eddy.Source
function source.timer(interval) return make("eddy.connectors.timer.source", interval) end

---Gives a copy of each of `events`, and ends.
---@param events any[]
---@return eddy.Source
function source.list(events) return make("eddy.connectors.list.source", events) end

---`next` may wait; it gives an event, false for none yet, or nil at the end.
---@param handlers { next: (fun(): any), ack?: fun(event: any), nack?: fun(event: any, err: eddy.Error) }
---@return eddy.Source
function source.custom(handlers) return make("eddy.connectors.custom.source", handlers) end

---@param kind "merge"|"priority"
---@param given (string|eddy.Source)[]
---@return eddy.Source
local function combine(kind, given)
  local parts = {}
  for index, part in ipairs(options.argument("source." .. kind .. ": the argument", options.list, given)) do
    parts[index] = source.resolve(part)
  end
  return require("eddy.stream.merge").new(kind, parts)
end

---Takes fair turns between the sources.
---@param parts (string|eddy.Source)[]
---@return eddy.Source
function source.merge(parts) return combine("merge", parts) end

---Takes from the earliest of the sources that has an event.
---@param parts (string|eddy.Source)[]
---@return eddy.Source
function source.priority(parts) return combine("priority", parts) end

return source
