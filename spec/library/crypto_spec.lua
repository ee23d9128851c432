local crypto = require("eddy").crypto
local run = require "spec.support.run"

local function message_of(action, ...)
  local ok, err = pcall(action, ...)
  assert.is_false(ok)
  return tostring(err)
end

describe("eddy.crypto", function()
  it("agrees with Python on hashes, HMACs and encodings", function()
    math.randomseed(1)
    local function random_text(size)
      local codes = {}
      for index = 1, size do
        codes[index] = math.random(0, 255)
      end
      return string.char(unpack(codes))
    end
    local input, wanted, key = {}, {}, ""
    for number = 0, 299 do
      local name = ({ "md5", "sha1", "sha256", "sha512", "sha3-256" })[math.random(5)]
      local data = random_text(number)
      key = number % 3 == 1 and random_text(math.random(0, 2) * math.random(100)) or key
      local texts = {}
      for index, encoding in ipairs { "hex", "base64", "base64url" } do
        texts[index] = crypto.encode(data, encoding)
        assert.equal(data, crypto.decode(texts[index], encoding))
      end
      input[#input + 1] = table.concat({ name, crypto.encode(key, "hex"), texts[1] }, ",")
      wanted[#wanted + 1] =
        table.concat({ crypto.hash(name, data), crypto.hmac(name, key, data, "base64"), texts[2], texts[3] }, " ")
    end
    local program = [[
import base64, hashlib, hmac, sys
for line in sys.stdin:
    name, key, data = line.strip().split(",")
    key, data = bytes.fromhex(key), bytes.fromhex(data)
    texts = [base64.b64encode(hmac.digest(key, data, name)), base64.b64encode(data)]
    texts.append(base64.urlsafe_b64encode(data).rstrip(b"="))
    print(hashlib.new(name, data).hexdigest(), *(text.decode() for text in texts))
]]
    assert.same(wanted, run.shell("python3 check.py", { files = { ["check.py"] = program }, input = input }).lines)
  end)

  it("decodes the usual variants, and refuses the rest", function()
    assert.equal("ab", crypto.decode("YWI", "base64"))
    assert.equal("ab", crypto.decode("YW\r\nI=\n", "base64"))
    assert.equal("\251\255", crypto.decode("-_8=", "base64url"))
    assert.equal("\171", crypto.decode("aB", "hex"))
    for text, encoding in pairs { Y = "base64", ["Y=WI"] = "base64", ["+/8"] = "base64url", abc = "hex", ["0x"] = "hex" } do
      assert.matches("is not " .. encoding, message_of(crypto.decode, text, encoding))
    end
    assert.matches('did you mean "base64"', message_of(crypto.encode, "", "base46"))
  end)

  it("compares, and finds nil equal to nothing", function()
    assert.is_true(crypto.equal("abc", "abc"))
    assert.same({ false, false, false }, { crypto.equal("abc", "abd"), crypto.equal("a", "a\0"), crypto.equal() })
  end)

  it("makes random bytes and UUIDs", function()
    assert.same({ 0, 32, 64 }, { #crypto.random(0), #crypto.random(32), #crypto.random(32, "hex") })
    local seen = {}
    for _ = 1, 200 do
      local id = crypto.uuid()
      assert.matches("^" .. ("xxxxxxxx-xxxx-4xxx-[89ab]xxx-xxxxxxxxxxxx"):gsub("[x-]", "%%%0") .. "$", id)
      assert.is_nil(seen[id])
      seen[id] = true
    end
  end)

  it("names a wrong argument without showing a secret", function()
    assert.matches("the key must be a string; got nil", message_of(crypto.hmac, "sha256", nil, "data"))
    local message = message_of(crypto.hmac, "my-secret", "data", "sha256")
    assert.matches("must name a hash", message)
    assert.is_nil(message:find "my%-secret")
  end)
end)
