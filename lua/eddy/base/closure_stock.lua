-- LuaJIT cannot compile the making of a closure. So objects that hold closures are made in bulk, off the path that
-- every event takes.
local MADE_AT_ONCE = 64

---@generic A, B, C
---@param make fun(): A, B?, C? gives an object, and perhaps closures that it does not hold itself
---@return fun(): A, B, C take gives the same for an object that has not been used
return function(make)
  local objects, seconds, thirds, count = {}, {}, {}, 0
  local function refill()
    for index = 1, MADE_AT_ONCE do
      objects[index], seconds[index], thirds[index] = make()
    end
    count = MADE_AT_ONCE
  end
  return function()
    if count == 0 then refill() end
    local object, second, third = objects[count], seconds[count], thirds[count]
    objects[count], seconds[count], thirds[count], count = nil, nil, nil, count - 1
    return object, second, third
  end
end
