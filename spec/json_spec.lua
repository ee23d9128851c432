local encoder = require "eddy.json.encoder"
local ffi = require "ffi"
local json = require "eddy.json"
local new_buffer = require("string.buffer").new
local random_json = require "spec.support.random_json"

-- The direct writer must agree with the general one.
local function encode(value)
  local text = json.encode(value)
  assert.equal(require("eddy.value.codec").native.encode(value), text)
  return text
end

local function refusal(call, ...)
  local ok, err = pcall(call, ...)
  assert.is_false(ok)
  assert.equal("invalid", err.kind)
  return err.message
end

local function nested(depth) return ("["):rep(depth) .. ("]"):rep(depth) end

describe("a round trip through JSON", function()
  it("gives the same bytes for random values, the first time and once their shapes are known", function()
    math.randomseed(1)
    local texts, values = {}, {}
    for index = 1, 400 do
      texts[index] = random_json.value(4)
      values[index] = json.decode(texts[index])
      assert.equal(texts[index], json.encode(json.decode(json.encode(values[index], { pretty = true }))))
    end
    for _ = 1, 60 do
      for index, text in ipairs(texts) do
        if json.encode(values[index]) ~= text then assert.equal(text, json.encode(values[index])) end
      end
    end
  end)

  it("holds for shapes that are decoded often, whatever their keys", function()
    math.randomseed(2)
    for _ = 1, 40 do
      local text, last = random_json.object(2), nil
      for _ = 1, 300 do
        last = json.decode(text)
      end
      assert.equal(text, json.encode(last))
    end
  end)

  it("keeps every double, in its shortest form", function()
    math.randomseed(3)
    local number = ffi.new "union { double value; uint32_t halves[2]; }"
    for index = 1, 20000 do
      number.halves[0], number.halves[1] = math.random(0, 2 ^ 32 - 1), math.random(0, 0x7fefffff)
      local value = index % 2 == 0 and number.value or math.random(-1e9, 1e9) / 10 ^ math.random(1, 6)
      local text = json.encode(value)
      if not rawequal(json.decode(text), value) then error(text) end
      if index % 2 == 1 and math.abs(value) > 0.001 and text ~= ("%.15g"):format(value) then error(text) end
    end
    assert.equal("[9007199254740992,9.007199254740994e+15,1e+20]", encode { 2 ^ 53, 2 ^ 53 + 2, 1e20 })
    assert.equal('["-0 ",1,-0,0]', encode(json.decode '["-0 ",1e-0,-0,0]'))
  end)

  it("keeps order and nulls when no two objects share keys, in flat memory", function()
    local function pass(from)
      for id = from, from + 20000 do
        local text = ('{"z%d":1,"n%d":null,"a%d":%d00000000000000001}'):format(id, id, id, id % 89 + 1)
        if json.encode(json.decode(text)) ~= text then error(text) end
      end
      jit.flush()
      collectgarbage()
      collectgarbage()
      return collectgarbage "count"
    end
    local before = pass(0)
    assert.is_true(pass(100000) < before + 500)
  end)

  it("holds for an object with more keys than the Lua stack has room for", function()
    local members = {}
    for index = 1, 20000 do
      members[index] = ('"k%d":%s'):format(20000 - index, index % 7 == 0 and "null" or '{"b":1,"a":[2]}')
    end
    local text = "{" .. table.concat(members, ",") .. "}"
    assert.equal(text, json.encode(json.decode(text)))
  end)

  it(
    "takes a repeated key's first place and last value",
    function() assert.equal('{"a":null,"b":3}', encode(json.decode '{"a":1,"b":2,"a":null,"b":3}')) end
  )

  it("allows 512 levels and no more, in both directions", function()
    local deepest = json.decode(nested(512))
    assert.equal(nested(512), json.encode(deepest))
    assert.matches("nesting more than 512 deep at column 513", refusal(json.decode, nested(513)))
    assert.matches("512 deep", refusal(json.decode, nested(1000000)))
    assert.matches("nested more than 512 deep", refusal(json.encode, { deepest }))
  end)
end)

describe("a decoded object", function()
  it("reads a null field as nil, and a null element as json.null", function()
    local object = json.decode '{"a":null,"b":[null],"c":false}'
    assert.is_nil(object.a)
    assert.equal(json.null, object.b[1])
    assert.same({ true, false, false, false }, {
      json.is_null(object, "a"),
      json.is_null(object, "b"),
      json.is_null(object, "c"),
      json.is_null(object, "missing"),
    })
    assert.is_true(json.is_null(object.b, 1))
  end)

  it("keeps its order when changed, with added keys after, sorted", function()
    local object = json.decode '{"z":1,"n":null,"m":2,"gone":3,"list":[1]}'
    object.n, object.m, object.gone, object.b, object.a, object.list[1] = false, json.null, nil, 4, 5, nil
    assert.equal('{"z":1,"n":false,"m":null,"list":[],"a":5,"b":4}', encode(object))
    assert.same({ "z", "n", "m", "list", "a", "b" }, json.keys(object))
    assert.is_false(json.is_null(object, "n"))
    assert.equal('{"a":5,"b":4,"list":[],"m":null,"n":false,"z":1}', encode(setmetatable(object, {})))
  end)

  it("loses a null by json.remove, while its copies keep theirs", function()
    local object = json.decode '{"z":1,"n":null,"a":[1,2,3]}'
    local copy = json.copy(object)
    json.remove(object, "n")
    assert.equal(1, json.remove(object, "z"))
    assert.equal(2, json.remove(object.a, 2))
    assert.equal('{"a":[1,3]}', encode(object))
    assert.equal('{"z":1,"n":null,"a":[1,2,3]}', encode(copy))
  end)

  it("loses several nulls, also where objects of different shapes come to share one", function()
    for _, first in ipairs { "a", "b", "a", "b", "a" } do
      local object = json.decode(('{"%s":null,"m":null,"z":1,"n":null}'):format(first))
      for _, key in ipairs { first, "a", "b", "n", "n" } do
        json.remove(object, key)
      end
      assert.equal('{"m":null,"z":1}', encode(object))
      assert.same({ "m", "z" }, json.keys(object))
      assert.is_false(json.is_null(object, "n"))
      assert.is_false(json.is_null(object, "z"))
    end
  end)

  it("loses any of many nulls, and each of its copies only its own", function()
    local function text_of(present)
      local parts = {}
      for number = 1, 200 do
        if present[number] then parts[#parts + 1] = ('"key%d":%s'):format(number, number % 5 == 0 and 1 or "null") end
      end
      return "{" .. table.concat(parts, ",") .. "}"
    end
    local all = {}
    for number = 1, 200 do
      all[number] = true
    end
    local cases = { { object = json.decode(text_of(all)), present = all } }
    math.randomseed(7)
    for step = 1, 2000 do
      local case, number = cases[math.random(#cases)], math.random(200)
      assert.equal(case.present[number] and number % 5 ~= 0, json.is_null(case.object, "key" .. number))
      json.remove(case.object, "key" .. number)
      case.present[number] = false
      if step % 100 == 0 then cases[#cases + 1] = json.copy(case) end
      if step % 70 == 0 then assert.equal(text_of(case.present), encode(case.object)) end
    end
    for _, case in ipairs(cases) do
      assert.same(json.keys(json.decode(text_of(case.present))), json.keys(case.object))
      assert.equal(text_of(case.present), encode(case.object))
    end
  end)
end)

describe("a table built in Lua", function()
  it("is an array only when its keys are exactly 1 to n", function()
    assert.equal("[{},[],[1,2]]", encode { {}, json.array(), { [2] = 2, [1] = 1 } })
    assert.equal('{"1":1,"3":3}', encode { 1, nil, 3 })
    assert.equal('{"0":0,"1":1}', encode { [0] = 0, 1 })
    assert.equal('{"":0,"1":1,"1.5":2,"a":3}', encode { 1, [1.5] = 2, a = 3, [""] = 0 })
  end)

  it("is written for people with `pretty`", function()
    local text = json.encode({ b = { 1, {} }, a = json.array() }, { pretty = true })
    assert.equal('{\n  "a": [],\n  "b": [\n    1,\n    {}\n  ]\n}', text)
    assert.matches('did you mean "pretty"', refusal(json.encode, 1, { prety = true }))
  end)
end)

describe("a 64-bit integer", function()
  it("is one table key, however it came", function()
    for _, digits in ipairs { "9007199254740993", "-9223372036854775808", "18446744073709551615" } do
      local seen = { [json.decode(digits)] = true }
      collectgarbage()
      assert.is_true(seen[json.integer(digits)])
      assert.is_true(seen[json.copy(json.decode(digits) + 0)])
    end
    assert.is_true(rawequal(42, json.integer "042"))
    assert.matches("beyond 64 bits", refusal(json.integer, "18446744073709551616"))
    assert.matches("decimal digits", refusal(json.integer, "1.5"))
  end)

  it("stays apart from one that shares its hash", function()
    local base = 0x2000000000000000LL
    local twin = base + 0x20000000000000LL + (2 ^ 32 - 2654435761)
    local kept = json.copy { base, twin }
    assert.is_true(kept[1] == base and kept[2] == twin)
    kept[1] = false
    collectgarbage()
    assert.is_true(rawequal(kept[2], json.copy(twin + 0)))
  end)
end)

describe("compiled code", function()
  it("writes a table as it is at each moment, whatever its size", function()
    local buffer, event, lines = new_buffer(), json.decode '{"n":0,"text":""}', {}
    for n = 1, 400 do
      event.n, event.text = -1, ("é"):rep(n * 3)
      event.n = n
      encoder.put_line(buffer, event)
      encoder.put_line(buffer, { n, { n = n } })
      event.n = -2
      lines[n] = ('{"n":%d,"text":"%s"}\n[%d,{"n":%d}]\n'):format(n, event.text, n, n)
    end
    assert.is_true(table.concat(lines) == buffer:tostring())
  end)
end)

describe("what is not JSON", function()
  it("is refused with the path to it", function()
    local cycle = { a = { b = {} } }
    cycle.a.b[1] = cycle.a
    for expected, value in pairs {
      ["value.items[2].price is NaN"] = { items = { 1, { price = 0 / 0 } } },
      ['value["a b"] is infinite'] = { ["a b"] = math.huge },
      ["value.f is a function"] = { f = print },
      ["value.a.b[1] is a cycle: it leads back to value.a"] = cycle,
      ["value has a key that is neither"] = { [true] = 1 },
      ["the same digits"] = { 1, ["1"] = 2 },
    } do
      local buffer = new_buffer():put "kept"
      encode {}
      assert.matches(expected, refusal(encoder.put_line, buffer, value), 1, true)
      assert.equal("kept", buffer:tostring())
    end
  end)

  it("is refused by json.encode if it is not UTF-8, while a result gets U+FFFD", function()
    assert.matches("value[1] is not valid UTF-8", refusal(json.encode, { "caf\233" }), 1, true)
    assert.matches("value has a key that is not valid UTF-8", refusal(json.encode, { ["\255"] = 1 }), 1, true)
    local buffer = new_buffer()
    encoder.put_line(buffer, { ["\255"] = "caf\233" })
    assert.equal('{"\u{fffd}":"caf\u{fffd}"}\n', buffer:tostring())
  end)

  it("is refused with the cause and the place", function()
    for text, expected in pairs {
      [""] = "expected a value but the text ends",
      ['{"a" 1}'] = "expected ':' but found '1' at column 6",
      ['{\n  "a": 1,\n}'] = "expected a key in double quotes but found '}' at line 3, column 1",
      ['["é\255"]'] = "invalid UTF-8 at column 4",
      ['"\\ud800"'] = "half a surrogate pair",
      ['"a\tb"'] = "a control character",
      ["1e999"] = "too large for a double",
      ["{}\r{}"] = "a line that ends with CR alone",
      ["01"] = "a leading zero",
      ["1 2"] = "expected nothing after the value",
    } do
      assert.matches(expected, refusal(json.decode, text), 1, true)
    end
  end)
end)
