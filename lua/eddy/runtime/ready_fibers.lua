-- The queue of fibers that are ready to run, linked by their `next_ready`.
local ready = {
  first = false, ---@type eddy.Fiber|false
  last = false, ---@type eddy.Fiber|false
}

---@param fiber eddy.Fiber
function ready.push(fiber)
  if ready.last then
    ready.last.next_ready = fiber
  else
    ready.first = fiber
  end
  ready.last = fiber
end

---@return eddy.Fiber # the first, which must exist
function ready.pop()
  local fiber = ready.first --[[@as eddy.Fiber]]
  ready.first, fiber.next_ready = fiber.next_ready, false
  if not ready.first then ready.last = false end
  return fiber
end

return ready
