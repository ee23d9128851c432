-- What `eddy trace` shows of a window or a join.

---@param tracer eddy.Tracer
---@param window eddy.Window
return function(tracer, window)
  tracer:listen(window.progress, function(subject, verb, value)
    if tracer:admits() then tracer:record(subject, verb, unpack { value }) end
  end)
end
