-- Under `eddy test`, what must be undone when the running test ends.
local scope = {
  ---False outside a test, and in any other command.
  ---@type fun()[]|false
  undo = false,
}

---@param undo fun() may wait
function scope.on_end(undo)
  if scope.undo then table.insert(scope.undo, undo) end
end

return scope
