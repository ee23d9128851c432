-- Sets Lua's collector for a cell, where each event or message makes garbage.
--
-- A cycle that ends soon after it begins keeps the heap near twice what is live, where the default lets it near three
-- times. And a small heap is given room, as marking it again and again would cost more than the work.
local STEP_MULTIPLIER, USUAL_PAUSE = 2000, 200
-- With more room, new objects no longer stay in the processor's cache.
local LEAST_ROOM_KB = 4096

local collector = {}

---@type (fun(): number)?
local room_wanted_kb

---For a part of the program whose objects cost more to mark than their size suggests.
---@param wanted_kb fun(): number how much garbage there should be room for; it is called after each cycle
function collector.give_room(wanted_kb) room_wanted_kb = wanted_kb end

---Runs at the end of each cycle, just before the start of the next is decided.
local function review()
  local room_kb = math.max(LEAST_ROOM_KB, room_wanted_kb and room_wanted_kb() or 0)
  collectgarbage("setpause", math.max(USUAL_PAUSE, math.floor(100 + 100 * room_kb / collectgarbage "count")))
  getmetatable(newproxy(true)).__gc = review
end

function collector.tune()
  collectgarbage("setstepmul", STEP_MULTIPLIER)
  review()
end

return collector
