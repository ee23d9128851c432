-- `eddy.source`: where a loop's events come from. `eddy.stream.contract` says what each must do.
local errors = require "eddy.base.errors"
local options = require "eddy.base.options"
local registry = require "eddy.stream.registry"

local make = registry.make_source

local source = { resolve = registry.source }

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
  return make("eddy.connectors.http.source", url, given)
end

---Gives `{ time, count }` every `interval`.
---@param interval eddy.Duration
---@return eddy.Source
function source.timer(interval) return make("eddy.connectors.timer.source", interval) end

---Gives `{ time }` for each time that is due. One that was missed while the app was down comes at the start.
---@param schedule string such as "0 2 * * *"
---@param given? { zone?: string } default UTC
---@return eddy.Source
function source.cron(schedule, given) return make("eddy.connectors.cron.source", schedule, given) end

---Gives a copy of each of `events`, and ends.
---@param events any[]
---@return eddy.Source
function source.list(events) return make("eddy.connectors.list.source", events) end

---`next` may wait; it gives an event, false for none yet, or nil at the end.
---@param handlers { next: (fun(): any), ack?: fun(event: any), nack?: fun(event: any, err: eddy.Error) }
---@return eddy.Source
function source.custom(handlers) return make("eddy.connectors.custom.source", handlers) end

---@param kind "merge"|"priority"
---@param parts (string|eddy.Source)[]
---@param caller? debuginfo
---@return eddy.Source
local function combine(kind, parts, caller)
  local last = type(parts) == "table" and math.max(table.maxn(parts), require "eddy.base.written_length"(caller, kind))
  for index = 1, last or 0 do
    local text = "source.%s: item %d is nil; give an address, a source, or a loop that is declared above, since loops "
      .. "cannot form a circle"
    if parts[index] == nil then errors.raise("invalid", text, kind, index) end
  end
  return registry.combine(kind, parts)
end

---Takes fair turns between the sources.
---@param parts (string|eddy.Source)[]
---@return eddy.Source
function source.merge(parts) return combine("merge", parts, debug.getinfo(2, "fl")) end

---Takes from the earliest of the sources that has an event.
---@param parts (string|eddy.Source)[]
---@return eddy.Source
function source.priority(parts) return combine("priority", parts, debug.getinfo(2, "fl")) end

return source
