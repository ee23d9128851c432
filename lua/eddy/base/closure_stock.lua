-- LuaJIT cannot compile the making of a closure. So objects that hold closures are made in bulk, off the path that
-- every event takes.
local MADE_AT_ONCE = 64

---@generic T
---@param make fun(): T
---@return fun(): T take gives an object that has not been used
return function(make)
  local stock, count = {}, 0
  local function refill()
    for index = 1, MADE_AT_ONCE do
      stock[index] = make()
    end
    count = MADE_AT_ONCE
  end
  return function()
    if count == 0 then refill() end
    local taken = stock[count]
    stock[count], count = false, count - 1
    return taken
  end
end
