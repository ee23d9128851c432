-- Random windows, joins and events, and what the manual says that they give, worked out in the plainest way.
local cep = require "eddy.cep"
local json = require "eddy.json"

local naive = {}

-- The same in every process, unlike math.random.
local function generator(seed)
  local state = seed * 7919 % 2147483647 + 1
  local function random(most)
    state = state * 48271 % 2147483647
    return math.floor(state / 2147483647 * most) + 1
  end
  random(1)
  return random, function(list) return list[random(#list)] end
end

-- Events in order of time. Each has its number in `n`, and some lack a field or have one that is unfit.
function naive.events(seed, count)
  local random, pick = generator(seed + 1000003)
  local events, time, pace = {}, random(40) - 20, pick { 1, 3, 12 }
  for number = 1, count do
    time = time + (random(15) == 1 and random(60) or random(pace + 1) - 1)
    local event =
      { n = number, t = time, is = pick { "a", "a", "b", "c" }, k = pick { "x", "x", "y", 7 }, g = { h = random(2) } }
    event.v = random(8) > 1 and (random(21) - 8) / 2 or nil
    event.w = random(8) > 1 and pick { "p", "q", "r", "ss", 3, 11, true, "w" .. random(9), random(30) } or nil
    if random(12) == 1 then event.v = pick { tostring(event.v), "2.5", "none", true } end
    if random(40) == 1 then event.k = nil end
    events[number] = event
  end
  return events
end

-- No event is moved behind one that is more than `lateness` later, and those of equal time keep their order.
function naive.disorder(seed, events, lateness)
  local random, delays, moved = generator(seed), {}, { unpack(events) }
  for _, event in ipairs(events) do
    delays[event.t] = delays[event.t] or random(lateness + 1) - 1
  end
  table.sort(moved, function(one, other)
    local first, second = one.t + delays[one.t], other.t + delays[other.t]
    return first < second or first == second and one.n < other.n
  end)
  return moved
end

local function values_of(events, name)
  local values = {}
  for _, event in ipairs(events) do
    values[#values + 1] = name == "v" and tonumber(event.v) or event[name]
  end
  return values
end

local function sum(values)
  local total = 0
  for _, value in ipairs(values) do
    total = total + value
  end
  return total
end

local function sorted(values)
  table.sort(values)
  return values
end

local function stddev(values)
  local squares = {}
  for number, value in ipairs(values) do
    squares[number] = (value - sum(values) / #values) ^ 2
  end
  return values[2] and math.sqrt(sum(squares) / (#values - 1))
end

local function commonest(values)
  local list, counts = {}, {}
  for _, value in ipairs(values) do
    counts[value] = counts[value] or { value = value, count = 0 }
    counts[value].count = counts[value].count + 1
    if counts[value].count == 1 then list[#list + 1] = counts[value] end
  end
  table.sort(list, function(one, other)
    if one.count ~= other.count then return one.count > other.count end
    if type(one.value) ~= type(other.value) then return type(one.value) < type(other.value) end
    return type(one.value) ~= "boolean" and one.value < other.value
  end)
  return list
end

local function first_few(list, count) return json.array(table.move(list, 1, count, 1, {})) end

local function count_where(events, test)
  local count = 0
  for _, event in ipairs(events) do
    count = count + (test(event) and 1 or 0)
  end
  return count
end

local function is_b(event) return event.is == "b" end

-- Each has the field that it reads, how it is declared with that, and its value for some events.
local AGGREGATES = {
  count = { "n", function() return cep.count() end, function(values) return #values end },
  matching = {
    "n",
    function() return cep.count { is = "b" } end,
    function(_, events) return count_where(events, is_b) end,
  },
  passing = { "n", function() return cep.count(is_b) end, function(_, events) return count_where(events, is_b) end },
  sum = { "v", cep.sum, sum },
  mean = { "v", cep.mean, function(values) return values[1] and sum(values) / #values end },
  min = { "v", cep.min, function(values) return sorted(values)[1] end },
  max = { "v", cep.max, function(values) return sorted(values)[#values] end },
  stddev = { "v", cep.stddev, stddev },
  first = { "w", cep.first, function(values) return values[1] end },
  last = { "w", cep.last, function(values) return values[#values] end },
  event = { "n", function() return cep.last() end, function(_, events) return events[#events] end },
  distinct = { "w", cep.distinct, function(values) return #commonest(values) end },
  p70 = {
    "v",
    function(field) return cep.quantile(field, 0.7) end,
    function(values) return sorted(values)[math.ceil(7 * #values / 10)] end,
  },
  top = {
    "w",
    function(field) return cep.top(field, 2) end,
    function(values) return first_few(commonest(values), 2) end,
  },
  list = { "w", function(field) return cep.list(field, 3) end, function(values) return first_few(values, 3) end },
  fold = {
    "n",
    function()
      return cep.fold({ "n" }, function(total, event) return table.move({ event.n }, 1, 1, #total + 1, total) end)
    end,
    function(values) return { "n", unpack(values) } end,
  },
}

local NAMES = {}
for name in pairs(AGGREGATES) do
  NAMES[#NAMES + 1] = name
end
table.sort(NAMES)

local function key_by_function(event) return event.k end

-- Each has the option, and the key of an event as a row shows it.
local KEYS = {
  { nil, function() return true end },
  { "k", key_by_function },
  { key_by_function, key_by_function },
  { "g.h", function(event) return event.g.h end },
  { { "k", "g.h" }, function(event) return event.k and { event.k, event.g.h } end },
}

local PATTERNS = {
  {},
  { is = "a" },
  { is = cep.one_of { "a", "b" } },
  { is = cep.none_of { "a" } },
  is_b,
}

-- A description of a window or a join, for `declare` and `expect`.
function naive.case(seed)
  local random, pick = generator(seed)
  local case =
    { shape = pick { "whole", "tumbling", "hopping", "hopping", "session", "sliding", "sliding", "join", "join" } }
  case.size, case.key, case.on = random(25), pick(KEYS), pick(PATTERNS)
  case.step, case.right, case.kind = random(case.size), pick(PATTERNS), pick { "inner", "left", "full" }
  case.right_key = random(3) == 1 and type(case.key[1]) == "string" and KEYS[4] or case.key
  case.earlier, case.later = pick { 0, case.size, case.step }, pick { 0, case.size, case.size }
  case.least, case.has_lua_when, case.has_run = random(3) == 1 and random(4), random(2) == 1, random(3) == 1
  case.aggregates = { count = false }
  for _ = 1, random(4) do
    case.aggregates[pick(NAMES)] = random(4) == 1
  end
  if case.shape == "hopping" or case.shape == "sliding" then case.aggregates.fold = nil end
  return case
end

-- `given` has further options. With a `tag`, each result is { tag, row }.
function naive.declare(name, case, given, tag)
  given.time = "t"
  if case.shape == "join" then
    given.left, given.right, given.left_key, given.right_key = case.on, case.right, case.key[1], case.right_key[1]
    given.within, given.kind = { case.earlier, case.later }, case.kind
    given.run = (tag or case.has_run)
        and function(left, right)
          return tag and { tag, { left = left, right = right } } or { left = left, right = right }
        end
      or nil
    return cep.join(name, given)
  end
  given.on, given.key, given.compute = case.on, case.key[1], {}
  if case.shape ~= "whole" then
    given[case.shape] = case.shape == "hopping" and { case.size, case.step } or case.size
  end
  for aggregate, by_function in pairs(case.aggregates) do
    local field, make = unpack(AGGREGATES[aggregate])
    given.compute[aggregate] = make(by_function and function(event) return event[field] end or field)
  end
  given.when = case.least
      and (case.has_lua_when and function(row) return row.count >= case.least end or { count = cep.ge(case.least) })
    or nil
  given.run = (tag or case.has_run) and function(row) return tag and { tag, row } or row end or nil
  return cep.window(name, given)
end

local function same_key(one, other) return json.encode(one) == json.encode(other) end

local function expect_join(case, events)
  local rows, failed, lefts, rights = {}, {}, {}, {}
  local is_left, is_right = cep.predicate(case.on), cep.predicate(case.right)
  for _, event in ipairs(events) do
    local has_failed = is_left(event) and not case.key[2](event) or is_right(event) and not case.right_key[2](event)
    if has_failed then failed[#failed + 1] = event.n end
    lefts[#lefts + 1] = not has_failed and is_left(event) and event or nil
    rights[#rights + 1] = not has_failed and is_right(event) and event or nil
  end
  local paired_left, paired_right = {}, {}
  for _, left in ipairs(lefts) do
    for _, right in ipairs(rights) do
      local is_near = right.t >= left.t - case.earlier and right.t <= left.t + case.later
      if left ~= right and is_near and same_key(case.key[2](left), case.right_key[2](right)) then
        rows[#rows + 1], paired_left[left], paired_right[right] = { left = left, right = right }, true, true
      end
    end
    if case.kind ~= "inner" and not paired_left[left] then rows[#rows + 1] = { left = left } end
  end
  for _, right in ipairs(case.kind == "full" and rights or {}) do
    if not paired_right[right] then rows[#rows + 1] = { right = right } end
  end
  return rows, failed
end

-- Calls `add(events, from, to)` for each window of one key's events.
local function each_window(case, events, add)
  local function between(from, to, last)
    local inside = {}
    for number = 1, last or #events do
      inside[#inside + 1] = events[number].t >= from and events[number].t < to and events[number] or nil
    end
    return inside
  end
  local step = case.shape == "tumbling" and case.size or case.step
  if case.shape == "whole" then return add(events) end
  if case.shape == "tumbling" or case.shape == "hopping" then
    for from = math.floor((events[1].t - case.size) / step) * step, events[#events].t, step do
      local inside = between(from, from + case.size)
      if inside[1] then add(inside, from, from + case.size) end
    end
    return
  end
  local from = events[1].t
  for number, event in ipairs(events) do
    local following = events[number + 1]
    if case.shape == "sliding" then
      add(between(event.t - case.size + 1, event.t + 1, number), event.t - case.size, event.t)
    elseif not following or following.t - event.t >= case.size then
      add(between(from, event.t + 1), from, event.t)
      from = following and following.t
    end
  end
end

-- The rows, in no set order, and the numbers of the events that fail.
function naive.expect(case, events)
  if case.shape == "join" then return expect_join(case, events) end
  local rows, failed, by_key, is_wanted, needs_numbers = {}, {}, {}, cep.predicate(case.on), false
  for name in pairs(case.aggregates) do
    needs_numbers = needs_numbers or AGGREGATES[name][1] == "v"
  end
  for _, event in ipairs(events) do
    local key = case.key[2](event)
    if is_wanted(event) and (not key or needs_numbers and event.v ~= nil and not tonumber(event.v)) then
      failed[#failed + 1] = event.n
    elseif is_wanted(event) then
      by_key[json.encode(key)] = by_key[json.encode(key)] or {}
      table.insert(by_key[json.encode(key)], event)
    end
  end
  for _, own in pairs(by_key) do
    local matched_at
    each_window(case, own, function(inside, from, to)
      local row = { key = case.key[1] and case.key[2](own[1]), from = from, to = to }
      for name in pairs(case.aggregates) do
        row[name] = AGGREGATES[name][3](values_of(inside, AGGREGATES[name][1]), inside)
      end
      local matches = row.count >= (case.least or 0)
      local is_same_burst = case.least and case.shape == "sliding" and matched_at and matched_at > from
      rows[#rows + 1], matched_at = matches and not is_same_burst and row or nil, matches and to
    end)
  end
  return rows, failed
end

-- Sorted lines that can be compared. Only a standard deviation depends on the order of the arithmetic.
function naive.lines(rows)
  local function plain(value)
    if type(value) ~= "table" then return value end
    local copy = {}
    for name, part in pairs(value) do
      copy[name] = name == "stddev" and math.floor(part * 1e6 + 0.123) or plain(part)
    end
    return copy
  end
  local lines = {}
  for number, row in ipairs(rows) do
    lines[number] = json.encode(plain(row))
  end
  table.sort(lines)
  return lines
end

return naive
