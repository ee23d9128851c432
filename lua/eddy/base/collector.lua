-- Sets Lua's collector for a cell, where each event or message makes garbage.
--
-- A cycle that ends soon after it begins keeps the heap near twice what is live, where the default lets it near three
-- times. And a small heap is given room, as marking it again and again would cost more than the work.
local STEP_MULTIPLIER, USUAL_PAUSE = 2000, 200
-- With more room, new objects no longer stay in the processor's cache.
local LEAST_ROOM_KB = 4096

local collector = {}

---Runs at the end of each cycle, just before the start of the next is decided.
local function review()
  collectgarbage("setpause", math.max(USUAL_PAUSE, math.floor(100 + 100 * LEAST_ROOM_KB / collectgarbage "count")))
  getmetatable(newproxy(true)).__gc = review
end

function collector.tune()
  collectgarbage("setstepmul", STEP_MULTIPLIER)
  review()
end

return collector
