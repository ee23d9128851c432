-- The engine's functions (host/rule/native.c), and what they must know of the tables that users' code makes.
local codec = require "eddy.value.codec"
local member = require "eddy.rule.member"
local pattern = require "eddy.value.pattern"

---@type table<string, any>
local native = require "eddy.rule.host"(codec.native.unpack)

local is = pattern.matchers
native.VOCABULARY = { member.Group, member.Leaf, getmetatable(is.present()), is.present()[1], is.one_of({})[1] }
for _, matcher in ipairs { is.ne, is.lt, is.le, is.gt, is.ge } do
  table.insert(native.VOCABULARY, matcher(0)[1])
end

return native
