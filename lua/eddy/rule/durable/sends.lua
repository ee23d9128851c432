-- Has a durable instance's message change a durable actor once, however often a crash or a retry sends it. The message
-- is tagged with its call's id, for which the actor keeps a receipt until the call's outcome is committed.
local sends = {}

---@param start eddy.Start
---@return integer # grows whenever the instance's record does, unless the instance is in a wait
local function count_changes(start) return (start.notes or 0) + (start.waits or 0) end

---Waits until the instance's record is committed as it is now.
---@param instance eddy.Instance
function sends.await_commit(instance)
  local start = instance.start
  local changes = not instance.is_waiting and count_changes(start)
  instance.engine.journal:await_commit()
  start.committed_changes = changes or nil
end

---Waits. What the message was made from is committed first, so that a repeat of it has the same arguments.
---@param call eddy.RecordedCall a live instance's
---@param id string
function sends.prepare(call, id)
  local start = call.start
  if start.committed_changes ~= count_changes(start) then
    sends.await_commit(call.instance --[[@as eddy.Instance]])
  end
  call.send_ids = call.send_ids or {}
  call.send_ids[id] = true
end

---The call's outcome is in the record, so its messages will not be sent again once that is committed.
---@param call eddy.RecordedCall a live instance's
function sends.release_receipts(call)
  local ids = {}
  for id in pairs(call.send_ids) do
    ids[#ids + 1] = id
  end
  call.instance.engine.journal:when_committed(
    function() require("eddy.actor.durable.settlements").forget_calls(ids) end
  )
end

return sends
