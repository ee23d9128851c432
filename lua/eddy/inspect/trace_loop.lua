-- What `eddy trace` shows of a loop.
local hooks = require "eddy.loop.hooks"

---@param tracer eddy.Tracer
---@param traced eddy.Loop
return function(tracer, traced)
  ---The places of the events in progress that are shown, by batch and index.
  ---@type table<eddy.Batch, table<integer, string>>
  local places = setmetatable({}, { __mode = "k" })

  tracer:listen(hooks.taking, function(loop, batch, index)
    if loop ~= traced or batch.events[index].is_skipped or not tracer:admits() then return end
    places[batch] = places[batch] or {}
    places[batch][index] = loop.name .. ": " .. batch:place(index)
    if batch.events[index].is_broken then return end
    tracer:record(
      places[batch][index],
      "event",
      loop.plan.needed_fields and batch:original(index) or batch:build(index)
    )
  end)

  tracer:listen(hooks.finished, function(_, slice)
    local place = places[slice.batch] and places[slice.batch][slice.first]
    if not place then return end
    places[slice.batch][slice.first] = nil
    if slice.errors then
      tracer:record(place, slice.delay_ms and "deferred" or "failed", slice:error_of(slice.first))
    elseif slice.lines then
      local lines = slice.plan:without_routes(slice.lines:tostring())
      tracer:record_text(place, "done", (lines:sub(1, -2):gsub("\n", ", ")))
    else
      tracer:record(place, "done")
    end
  end)
end
