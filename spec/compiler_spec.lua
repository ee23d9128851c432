local run = require "spec.support.run"
it("reads the right argument of `...` in a loop", function()
  local function sum(...)
    local total = 0
    for _ = 1, 1000 do
      local first = ...
      total = total + first
    end
    return total
  end
  assert.equal(1000, sum(1, 2, 3))
end)

it("sees a table grow through another reference", function()
  local function sum(one, other)
    local total = 0
    for number = 1, 1000 do
      other[#other + 1] = number
      total = total + #one
    end
    return total
  end
  local list = {}
  assert.equal(500500, sum(list, list))
end)

describe("compiled code", function()
  for _, iterator in ipairs { "pairs(order)", "next, order" } do
    it("visits every entry in a loop over " .. iterator .. " that the compiler gives up on", function()
      -- The virtual clock has a `pairs` of its own.
      local lines = run.main(
        ([[
        local function warm_up(...) for _ = 1, 100 do end end
        local items = { 1, 2, 3, 4, 5 }
        local order, short = { new = items, paid = items, packed = items, sent = items, lost = items }, 0
        for _ = 1, 100000 do
          warm_up()
          local count = 0
          for _, list in %s do
            for _ in pairs(list) do end
            count = count + 1
          end
          if count ~= 5 then short = short + 1 end
        end
        print(short)]]):format(iterator),
        { flags = "" }
      )
      assert.same({ "0" }, lines)
    end)
  end

  it("survives running out of snapshots at a C call that gives a boolean", function()
    local lines = run.main [=[
      local ffi, total = require "ffi", 0
      ffi.cdef 'bool is_odd(int) __asm__("abs");'
      for most = 2, 40 do
        jit.opt.start("maxsnap=" .. most)
        total = total + loadstring [[
          local C, count = ..., 0
          local function ask() return (C.is_odd(1)) end
          for _ = 1, 200 do
            if ask() and ask() and ask() and ask() and ask() and ask() and ask() then count = count + 1 end
          end
          return count]](ffi.C)
      end
      print(total)]=]
    assert.same({ "7800" }, lines)
  end)

  it("gives the library's constructors a slot for each key, so that their tables need not grow", function()
    local without_argument = require("eddy.runtime.fiber").new()
    assert.is_nil(without_argument.argument)
    assert.is_true((pcall(next, without_argument, "argument")))
    assert.is_false((pcall(next, without_argument, "no such key")))
  end)

  it("reads a field before a C call changes it", function()
    local ffi = require "ffi"
    ffi.cdef 'void fill_with(void *, int, size_t) __asm__("memset");'
    local field, seen, wrong = ffi.new "int[1]", { 0.5 }, 0
    for _ = 1, 1000 do
      ffi.C.fill_with(field, 1, 1)
      local before = field[0]
      ffi.C.fill_with(field, 0, 4)
      seen[1] = before
      if seen[1] == 0 then wrong = wrong + 1 end
    end
    assert.equal(0, wrong)
  end)

  it("keeps a number from a string buffer while it decodes the next value", function()
    local buffer, wrong = require("string.buffer").new(), 0
    for number = 1, 1000 do
      buffer:encode(number):encode(false)
    end
    for number = 1, 1000 do
      local decoded = buffer:decode()
      buffer:decode()
      if decoded ~= number then wrong = wrong + 1 end
    end
    assert.equal(0, wrong)
  end)
end)

it("counts the keys of a new table, however they were stored", function()
  local count_keys, clear, held = require "table.nkeys", require "table.clear", {}
  local makers = {
    function(n) return { a = n, b = n % 3 == 0 and n or nil, n, n % 2 == 0 and n or nil } end,
    function(n)
      local made = { 1, 2 }
      made[n % 4 + 1] = n
      return made
    end,
    function(n)
      local made = { a = 1, b = 2 }
      made[n % 5 == 0 and "a" or "c"] = nil
      return made
    end,
    function(n)
      local made = { a = 1, b = 2 }
      held[1], held[2] = { a = 1 }, made
      held[n % 2 + 1].a = nil
      return made
    end,
    function(n)
      local made = { a = n }
      held[1], held[2] = {}, made
      clear(held[n % 2 + 1])
      return made
    end,
  }
  for number, make in ipairs(makers) do
    -- A loop of its own for each, which is compiled for that one alone.
    local sum = assert(load [[
      local make, count_keys, total = ...
      for n = 1, 3000 do total = total + n * count_keys(make(n)) end
      return total]])
    local expected = 0
    for n = 1, 3000 do
      for _ in pairs(make(n)) do
        expected = expected + n
      end
    end
    jit.flush()
    assert.equal(expected, sum(make, count_keys, 0), "maker " .. number)
  end
end)
