-- What `eddy trace` shows of a loop.

---@param tracer eddy.Tracer
---@param loop eddy.Loop
return function(tracer, loop)
  local meter, places = loop.meter, tracer.state
  meter.next_timed = 0
  tracer:wrap(meter, "begin", function(begin)
    return function(_, job)
      local began_ms = begin(meter, job)
      meter.next_timed, places[job] = 0, tracer:admits() and loop.name .. ": " .. job:place() or nil
      if places[job] and not job.broken then tracer:record(places[job], "event", job.event) end
      return began_ms
    end
  end)
  tracer:wrap(meter, "finish", function(finish)
    return function(_, job)
      local place = places[job]
      places[job] = nil
      if place and job.err then
        tracer:record(place, job.delay_ms and "deferred" or "failed", job.err)
      elseif place and job.results then
        tracer:record_text(place, "done", (job.results:tostring():sub(1, -2):gsub("\n", ", ")))
      elseif place then
        tracer:record(place, "done", unpack { job.value })
      end
      return finish(meter, job)
    end
  end)
end
