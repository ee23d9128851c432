local errors = require "eddy.base.errors"
local json = require "eddy.json"
local message = require "eddy.value.message"
local new_buffer = require("string.buffer").new
local random_json = require "spec.support.random_json"

local Token = {}
message.register {
  name = "token",
  is = function(value) return getmetatable(value) == Token end,
  to_bytes = function(token) return json.encode(token.id) end,
  from_bytes = function(bytes) return setmetatable({ id = json.decode(bytes) }, Token) end,
}

local function packed(value)
  local buffer = new_buffer()
  message.pack(buffer, value)
  return buffer
end

for name, send in pairs { copied = message.copy, packed = function(value) return message.unpack(packed(value)) end } do
  describe("a message that is " .. name, function()
    it("is the same JSON afterwards", function()
      math.randomseed(4)
      for _ = 1, 1000 do
        local text = random_json.value(3)
        assert.equal(text, json.encode(send(json.decode(text))))
      end
    end)

    it("keeps what was done to a decoded object", function()
      local object = json.decode '{"z":1,"n":null,"kept":null,"gone":2,"list":[1,2]}'
      object.n, object.gone, object.added, object[7], object.list.extra = 5, nil, {}, true, 1
      assert.equal(
        '{"z":1,"n":5,"kept":null,"list":{"1":1,"2":2,"extra":1},"7":true,"added":{}}',
        json.encode(send(object))
      )
    end)

    it("may hold what JSON cannot", function()
      local value = { 1, nil, 3, [true] = false, [1.5] = "\0\255", [""] = -math.huge, { [0] = json.null } }
      assert.same(value, send(value))
      assert.same({ "key" }, (next(send { [{ "key" }] = 1 })))
      assert.is_true(send { [1LL] = true }[json.copy(1LL)])
      assert.is_nil(send(nil))
    end)

    it("shares no table with the original, however often its kind is sent", function()
      for index = 1, 2000 do
        local value = { id = index, user = "u", tags = { "a", { index } }, extra = index % 5 == 0 or nil }
        local received = send(value)
        assert.same(value, received)
        assert.is_false(rawequal(value.tags, received.tags) or rawequal(value.tags[2], received.tags[2]))
      end
    end)

    it("keeps errors and registered kinds, and leaves other metatables behind", function()
      local received = send { errors.bare("io", "lost"), setmetatable({ id = 7 }, Token), setmetatable({ 1 }, {}) }
      assert.equal("io: lost", tostring(received[1]))
      assert.same({ Token, 7 }, { getmetatable(received[2]), received[2].id })
      assert.is_nil(getmetatable(received[3]))
    end)

    it("raises for a function or a cycle, naming the path", function()
      local cycle = { next = {} }
      cycle.next.back = cycle
      for expected, value in pairs {
        ["value.a[2] is a function"] = { a = { 1, print } },
        ["value.next.back is a cycle"] = cycle,
      } do
        local _, err = pcall(send, value)
        assert.equal("invalid", err.kind)
        assert.matches(expected, err.message, 1, true)
      end
    end)

    it("may be nested 1,000 deep and no more", function()
      local value = {}
      for level = 2, 1000 do
        value = { inner = value, a = level, b = level, c = level, d = level }
      end
      assert.equal(999, send(value).inner.a)
      assert.matches("nested more than 1000 deep", select(2, pcall(send, { value })).message)
    end)
  end)
end

describe("unpacking", function()
  it("takes one value at a time", function()
    local buffer = packed "first"
    message.pack(buffer, { 2 })
    assert.same({ "first", { 2 } }, { message.unpack(buffer), message.unpack(buffer) })
    assert.equal(0, #buffer)
  end)

  it("refuses bytes that are cut short, and survives any corruption", function()
    math.randomseed(5)
    for _ = 1, 200 do
      local bytes = packed({ json.decode(random_json.object(2)), [true] = { 1 } }):tostring()
      for _ = 1, 30 do
        local at = math.random(#bytes)
        assert.is_false(pcall(message.unpack, new_buffer():put(bytes:sub(1, at - 1))))
        local byte = string.char(math.random(2) == 1 and math.random(0, 15) or math.random(0, 255))
        local ok, err = pcall(message.unpack, new_buffer():put(bytes:sub(1, at - 1), byte, bytes:sub(at + 1)))
        assert.is_true(ok or err.kind == "invalid")
      end
    end
  end)
end)
