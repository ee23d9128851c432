-- The lint of tools/layers.lua, on small trees with one planted fault each.
local lfs = require "lfs"
local run = require "spec.support.run"

local ROOT = run.quote(lfs.currentdir())
local LINT = ("%s/build/luajit/usr/bin/luajit %s/tools/layers.lua ."):format(ROOT, ROOT)

local function lint(planted, script)
  local files = {
    ["lua/eddy/base/low.lua"] = "return { count = 0 }\n",
    ["lua/eddy/loop/high.lua"] = 'local low = require "eddy.base.low"\nreturn { count = low.count }\n',
    ["host/base/low.h"] = "",
    ["host/app/high.h"] = '#include "base/low.h"\n',
  }
  for path, text in pairs(planted) do
    files[path] = text
  end
  return run.shell(script or LINT, { files = files })
end

describe("the layer lint", function()
  it("passes a tree whose folders depend downward", function()
    local result = lint {}
    assert.same({ 0, "" }, { result.status, result.stderr })
  end)

  for kind, code in pairs {
    ["at the top"] = 'local high = require "eddy.loop.high"\nreturn high\n',
    ["inside a function"] = 'return function() return function() return require("eddy.loop.high").count end end\n',
    ["by a name in a table"] = 'local LAZY = { high = "eddy.loop.high" }\nreturn function(name) require(LAZY[name]) end\n',
    ["by a name that is put together"] = 'return function(name) require("eddy.loop." .. name) end\n',
  } do
    it("fails on an upward require " .. kind, function()
      local result = lint { ["lua/eddy/base/low.lua"] = code }
      assert.equal(1, result.status)
      assert.matches("lua/eddy/base/low.lua depends on loop/high.lua", result.stderr, 1, true)
    end)
  end

  for _, code in ipairs { "low.count = 1", "if ... then low.count = 1 end", "function low.count() end" } do
    it("fails on the write `" .. code .. "` to another folder's module", function()
      local result = lint { ["lua/eddy/loop/high.lua"] = 'local low = require "eddy.base.low"\n' .. code .. "\n" }
      assert.equal(1, result.status)
      assert.matches("lua/eddy/loop/high.lua writes low.count", result.stderr, 1, true)
    end)
  end

  it("fails on an upward include", function()
    local result = lint { ["host/base/low.h"] = '#include "app/high.h"\n' }
    assert.equal(1, result.status)
    assert.matches("host/base/low.h depends on app/high.h", result.stderr, 1, true)
  end)

  it("fails on two C files that call each other", function()
    local result = lint({
      ["host/app/one.c"] = "void two(void); void one(void) { two(); }",
      ["host/app/two.c"] = "void one(void); void two(void) { one(); }",
    }, "for file in host/app/*.c; do cc -c $file -o $file.o; done; " .. LINT .. " host/app/*.o")
    assert.equal(1, result.status)
    assert.matches("calls itself by way of", result.stderr, 1, true)
  end)
end)
