-- What docs/rules.md says, done the slow and obvious way: nothing is kept that can be worked out again.
--
-- A member is { kind = "on"|"guard"|"quiet"|"all"|"any"|"seq", ... }, with its own members in its list.
local pattern = require "eddy.value.pattern"

local naive = {}

local function is_group(node) return node.kind == "all" or node.kind == "any" or node.kind == "seq" end

local function is_control(node) return node.pause or node.resume or node.stop end

local function needed(group)
  local found = {}
  for _, node in ipairs(group) do
    local is_left_out = node.kind == "guard" or node.optional or group.kind == "any" and is_control(node)
    if not is_left_out then found[#found + 1] = node end
  end
  return found
end

local function count(list, test)
  local total = 0
  for _, node in ipairs(list) do
    if test(node) then total = total + 1 end
  end
  return total
end

local function is_met(node)
  if not node.reached_at or node.is_broken or node.kind == "guard" then return false end
  if node.kind == "on" then return #node.events >= node.least end
  if node.kind == "quiet" then return node.has_expired end
  local met = count(needed(node), is_met)
  return node.kind == "any" and met > 0 or node.kind ~= "any" and met == #needed(node)
end

local function is_lost(node)
  if is_met(node) then return false end
  if node.is_broken then return true end
  if node.kind == "on" then return node.is_stopped and #node.events < node.least end
  if not is_group(node) then return node.kind == "quiet" and node.is_stopped end
  local lost = count(needed(node), is_lost)
  return node.kind == "any" and lost == #needed(node) or node.kind ~= "any" and lost > 0
end

local function is_open(node) return not is_met(node) and not is_lost(node) end

-- The members of an open group that may act now.
local function acting(group)
  local found = {}
  for index = group.first or 1, #group do
    found[#found + 1] = group[index]
    if group.kind == "seq" and needed({ group[index] })[1] and not is_met(group[index]) then break end
  end
  return found
end

local function each_acting(node, visit, parents)
  visit(node, parents)
  if not is_group(node) or not is_open(node) then return end
  for _, child in ipairs(acting(node)) do
    each_acting(child, visit, { group = node, child = child, above = parents })
  end
end

local function reach(root, now)
  repeat
    local any = false
    each_acting(root, function(node)
      any = any or not node.reached_at
      node.reached_at = node.reached_at or now
    end)
  until not any
end

local function pass_to(group, child)
  for index, each in ipairs(group) do
    if each == child then group.first = index end
  end
end

local function offer_to_leaf(node, event, effects)
  if node.is_paused or node.is_stopped or node.has_expired or node.is_broken then return false end
  if not pattern.compile(node.pattern)(event) or node.where and not node.where(event) then return false end
  if node.probe then effects.probed = effects.probed + 1 end
  if node.kind == "on" and #node.events >= node.most and not is_control(node) then return false end
  node.events[#node.events + 1], node.is_broken = event.n, node.kind ~= "on"
  effects[#effects + 1] = node
  return true
end

local function offer(node, event, effects)
  if not is_group(node) then return offer_to_leaf(node, event, effects) end
  if not is_open(node) then return false end
  local members, is_taken = acting(node), false
  for _, child in ipairs(members) do
    node.is_broken = child.kind == "guard" and offer_to_leaf(child, event, effects)
    if node.is_broken then return true end
  end
  for index = 1, #members do
    local child = members[node.kind == "seq" and #members + 1 - index or index]
    if child.kind ~= "guard" and offer(child, event, effects) then
      is_taken = true
      if node.kind == "seq" then
        pass_to(node, child)
        break
      end
    end
  end
  node.is_broken = node.strict and not is_taken
  return is_taken or node.is_broken
end

local function instantiate(member, named)
  local node = { events = {}, is_paused = member.paused }
  for name, value in pairs(member) do
    node[name] = type(name) == "number" and instantiate(value, named) or value
  end
  if node.id then named[node.id] = node end
  return node
end

local function next_quiet(root)
  local due = math.huge
  each_acting(root, function(node)
    if node.kind == "quiet" and is_open(node) then due = math.min(due, node.reached_at + node.delay) end
  end)
  return due
end

local function expire_quiet(root, now)
  local expiring = {}
  each_acting(root, function(node, parents)
    if node.kind == "quiet" and is_open(node) and node.reached_at + node.delay <= now then
      expiring[node] = parents or {}
    end
  end)
  for node in pairs(expiring) do
    node.has_expired = true
  end
  reach(root, now)
  if next_quiet(root) <= now then expire_quiet(root, now) end
  for _, parents in pairs(expiring) do
    while parents and parents.group do
      local earlier = parents.group.first or 1
      if parents.group.kind == "seq" and is_met(parents.child) then pass_to(parents.group, parents.child) end
      parents.group.first, parents = math.max(parents.group.first or 1, earlier), parents.above
    end
  end
end

-- One wait, from `now`, over the events from `position` on. Gives its result, and the position of the next event.
function naive.wait(member, limit, now, events, position)
  local named, trace, probed = {}, {}, 0
  local root, deadline = instantiate(member, named), now + (limit or math.huge)
  local outcome
  reach(root, now)
  while not outcome and is_open(root) do
    local event, quiet = events[position], next_quiet(root)
    local time = event and event.t or math.huge
    if quiet <= math.min(time, deadline) and quiet < math.huge then
      now = quiet
      expire_quiet(root, now)
      if now == deadline and is_open(root) then outcome = "timeout" end
    elseif deadline <= time then
      outcome, now = limit and "timeout" or "ended", limit and deadline or now
    else
      local effects = { probed = 0 }
      if offer(root, event, effects) then
        trace[#trace + 1], now = event.n, time
      end
      for _, node in ipairs(effects) do
        if node.pause then named[node.pause].is_paused = true end
        if node.resume then named[node.resume].is_paused = false end
        if node.stop then named[node.stop].is_stopped = true end
      end
      probed, position = probed + effects.probed, position + 1
      reach(root, now)
    end
  end
  local by = {}
  for id, node in pairs(named) do
    by[id] = node.events
  end
  outcome = outcome or is_met(root) and "matched" or "impossible"
  return { outcome = outcome, events = trace, by = by, now = now, probed = probed }, position
end

return naive
