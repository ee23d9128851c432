-- The engine's functions (host/rule/native.c), and what they must know of the tables that users' code makes.
local codec = require "eddy.value.codec"
local member = require "eddy.rule.member"
local pattern = require "eddy.value.pattern"

---@type table<string, any>
local native = require "eddy.rule.host"(codec.native.unpack)

native.VOCABULARY = { member.Group, member.Leaf, unpack(pattern.host_matchers()) }

return native
