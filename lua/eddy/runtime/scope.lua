-- Under `eddy test`, what must be undone when the running test ends. Outside a test it keeps nothing.
local scope = {}

---@type fun()[]|false
local undos = false

function scope.open() undos = {} end

function scope.close() undos = false end

---@return boolean # whether a test is running
function scope.is_open() return undos ~= false end

---@param undo fun() runs before those that were added earlier; may wait
function scope.on_end(undo)
  if undos then table.insert(undos, undo) end
end

---@param undo fun() runs after all that `on_end` has added; may wait
function scope.on_end_last(undo)
  if undos then table.insert(undos, 1, undo) end
end

---@return boolean had_any
function scope.undo_all()
  local had_any = undos and #undos > 0
  while undos and #undos > 0 do
    table.remove(undos)()
  end
  return had_any
end

return scope
