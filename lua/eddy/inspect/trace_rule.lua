-- What `eddy trace` shows of a rule.

---@param tracer eddy.Tracer
---@param rule eddy.Rule
return function(tracer, rule)
  local instance, Start = require "eddy.rule.instance", require "eddy.rule.start"
  local OUTCOMES = require("eddy.rule.calls").OUTCOMES
  ---@param start eddy.Start
  local function note(start, verb, ...)
    if start.rule_state.rule ~= rule or not tracer:admits() then return end
    local source = start.rule_state.sink.sources[start.source]
    tracer:record(
      rule.name .. ": " .. require("eddy.stream.contract").place(source.name, source.unit, start.id),
      verb,
      ...
    )
  end
  -- The start of a dormant instance would be shown only at its outcome. A reload brings another opening.
  tracer:wrap(getmetatable(rule), "find_opening", function(find)
    return function(asked)
      local opening = find(asked)
      if opening and asked == rule then tracer:wrap(opening, 1, function() return false end) end
      return opening
    end
  end)
  rule:find_opening()
  tracer:wrap(instance, "register", function(enrol)
    return function(enrolled, engine, slot, start)
      enrol(enrolled, engine, slot, start)
      if instance.woken ~= enrolled then note(start, "starts", start.event) end
    end
  end)
  tracer:wrap(instance, "wake", function(wake)
    return function(woken, outcome, events)
      wake(woken, outcome, events)
      note(woken.start, OUTCOMES[outcome] or "tests", unpack { events })
    end
  end)
  tracer:wrap(instance, "unregister", function(remove)
    return function(removed, is_dropped)
      note(removed.start, "ends")
      return remove(removed, is_dropped)
    end
  end)
  for method, verb in pairs { emit = "result", fail = "failed" } do
    tracer:wrap(Start, method, function(original)
      return function(start, value)
        if value ~= nil then note(start, verb, value) end
        return original(start, value)
      end
    end)
  end
end
