-- The router for actors by key, which is chosen at boot. With none, every actor lives in this process.
-- eddy.actor.routing has the functions that a router calls.

---Each function runs on the caller's cell. `stop`, `kill`, `alive`, `join` and `watch` take the place of the ref's own
---methods when `is_remote` is true, unless an actor calls them on itself.
---@class eddy.Router
---@field send fun(ref: eddy.Ref, sender: eddy.Ref?, ask: eddy.Ask?, count: integer, ...: any): boolean sees each
---message first, and gives true if it has taken it. It may wait. The values are not copied yet
---@field is_remote fun(ref: eddy.Ref): boolean whether the actor must be reached through another process
---@field stop fun(ref: eddy.Ref)
---@field kill fun(ref: eddy.Ref)
---@field alive fun(ref: eddy.Ref): boolean
---@field join fun(ref: eddy.Ref, timeout_ms: number|false)
---@field watch fun(ref: eddy.Ref, watcher: eddy.Ref)
---@field unwatch fun(ref: eddy.Ref, watcher: eddy.Ref) is called for every ref, since the actor may have moved
---@field broadcast fun(text: string) has the other processes call `routing.receive_broadcast`. It may be lost

local router = {
  ---@type eddy.Router|false
  current = false,
}

---Call it in every cell, before the first message is sent.
---@param chosen eddy.Router
function router.use(chosen) router.current = chosen end

return router
