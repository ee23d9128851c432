-- The matchers of strings. Each function checks what the user wrote, and gives the matcher's test and its operand.
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local options = require "eddy.base.options"

local type, find, sub = type, string.find, string.sub

local text_tests = {}

local MOST_CAPTURES = 32

---@param text string
---@param at integer of a `[`
---@return integer? # just after its `]`
local function skip_set(text, at)
  at = sub(text, at + 1, at + 1) == "^" and at + 2 or at + 1
  repeat
    at = at + (sub(text, at, at) == "%" and 2 or 1)
    if at > #text then return nil end
  until sub(text, at, at) == "]"
  return at + 1
end

---@param text string
---@param at integer of a `%`
---@param closed boolean[] by capture
---@return integer? # just after what it begins
---@return string? fault
local function skip_escape(text, at, closed)
  local letter = sub(text, at + 1, at + 1)
  if letter == "" then return nil, "it ends with %" end
  if letter == "b" then return at + 3 <= #text and at + 4 or nil, "%b needs two characters" end
  if letter == "f" then return sub(text, at + 2, at + 2) == "[" and at + 2 or nil, "missing [ after %f" end
  return (not find(letter, "%d") or closed[tonumber(letter)]) and at + 2 or nil, "invalid capture index"
end

---Lua itself finds a fault in a pattern only when a match gets that far.
---@param text string
---@return string? fault
local function fault_in_lua_pattern(text)
  -- With none of these, Lua searches for the plain text.
  if not find(text, "[%^$*+?.(%[%%-]") then return nil end
  -- LuaJIT ends a pattern at a zero byte, and would ignore the rest.
  if find(text, "\0", 1, true) then return "write a zero byte as %z" end
  local open, closed = {}, {}
  ---@type integer?, string?
  local at, fault = 1, nil
  while at and at <= #text do
    local character = sub(text, at, at)
    if character == "[" then
      at, fault = skip_set(text, at), "missing ]"
    elseif character == "%" then
      at, fault = skip_escape(text, at, closed)
    elseif character == "(" then
      open[#open + 1], closed[#closed + 1] = #closed + 1, false
      at, fault = #closed <= MOST_CAPTURES and at + 1 or nil, "too many captures"
    elseif character == ")" then
      if not open[1] then return "a ) closes nothing" end
      closed[table.remove(open)], at = true, at + 1
    else
      at = at + 1
    end
  end
  return not at and fault or open[1] and "unfinished capture" or nil
end

---@generic T
---@param make fun(text: string): T
---@return fun(text: string): T # rules make their matchers anew for every instance
local function remembering(make)
  local known, count = {}, 0
  return function(text)
    if known[text] == nil then
      if count == 1000 then
        known, count = {}, 0
      end
      known[text], count = make(text), count + 1
    end
    return known[text]
  end
end

local check_lua_pattern = remembering(function(text)
  local fault = fault_in_lua_pattern(text)
  return not fault or errors.raise("invalid", "cep.like: %s is no Lua pattern: %s", errors.show(text), fault)
end)

local function is_like(value, text) return type(value) == "string" and find(value, text) ~= nil end

---@param text string a Lua pattern, found anywhere in the value unless anchored
---@return function, any
function text_tests.like(text)
  check_lua_pattern(options.argument("cep.like: the argument", options.string, text))
  return is_like, text
end

local function fits_regex(value, regex) return type(value) == "string" and regex:test(value) end

---@param source string|eddy.Regex
---@param given? { case?: boolean }
---@return function, any
function text_tests.regex(source, given)
  local regex = require "eddy.base.regex"
  if regex.is(source) and given == nil then return fits_regex, source end
  return fits_regex, regex.compile("cep.regex", source, regex.ignores_case("cep.regex", given))
end

---@param name string
---@param test fun(value: any, text: string): boolean
---@param before string what comes before the text in the regular expression that ignores case
---@param after string
local function add_plain_test(name, test, before, after)
  local what, argument = "cep." .. name, "cep." .. name .. ": the text"
  text_tests[name] = function(text, given)
    options.argument(argument, options.string, text)
    local regex = given ~= nil and require "eddy.base.regex"
    if not (regex and regex.ignores_case(what, given)) then return test, text end
    return fits_regex, regex.compile(what, before .. regex.escape(text) .. after, true)
  end
end

local function contains(value, text) return type(value) == "string" and find(value, text, 1, true) ~= nil end
local function starts_with(value, text) return type(value) == "string" and sub(value, 1, #text) == text end
local function ends_with(value, text)
  return type(value) == "string" and #value >= #text and sub(value, #value - #text + 1) == text
end

add_plain_test("contains", contains, "", "")
add_plain_test("starts_with", starts_with, [[\A]], "")
add_plain_test("ends_with", ends_with, "", [[\z]])

ffi.cdef "int inet_pton(int family, const char *text, void *address);"
local AF_INET, AF_INET6 = 2, 10
local IPV4_IN_IPV6 = ("\0"):rep(10) .. "\255\255"
local parsed = ffi.new "uint8_t[16]"

---@param text string
---@return string? # 4 or 16 bytes
local function parse_address(text)
  if find(text, "\0", 1, true) then return nil end
  if not find(text, ":", 1, true) then
    return ffi.C.inet_pton(AF_INET, text, parsed) == 1 and ffi.string(parsed, 4) or nil
  end
  -- A link-local address may name its interface, as in fe80::1%eth0.
  local bare = sub(text, 1, (find(text, "%", 1, true) or 0) - 1)
  return ffi.C.inet_pton(AF_INET6, bare, parsed) == 1 and ffi.string(parsed, 16) or nil
end

---@class eddy.AddressRange
---@field size integer of an address, in bytes
---@field whole_bytes string with which each of its addresses begins
---@field mask integer of the next byte
---@field next_byte integer after masking

local parse_range = remembering(function(text)
  local written, digits = text:match "^(.*)/(%d%d?%d?)$"
  local address = parse_address(written or text)
  local bits = address and (tonumber(digits) or #address * 8)
  if not address or bits > #address * 8 then
    return errors.raise(
      "invalid",
      'cep.cidr needs a range such as "10.0.0.0/8" or "fd00::/8"; got %s',
      errors.show(text)
    )
  end
  local whole, mask = math.floor(bits / 8), 256 - 2 ^ (8 - bits % 8)
  local next_byte = bit.band(address:byte(whole + 1) or 0, mask)
  return { size = #address, whole_bytes = sub(address, 1, whole), mask = mask, next_byte = next_byte }
end)

---@param value any
---@param range eddy.AddressRange
---@return boolean
local function is_in_range(value, range)
  local address = type(value) == "string" and parse_address(value)
  if not address then return false end
  -- A server that listens on both families logs an IPv4 client as ::ffff:10.0.0.1.
  if range.size == 4 and starts_with(address, IPV4_IN_IPV6) then address = sub(address, #IPV4_IN_IPV6 + 1) end
  return #address == range.size
    and starts_with(address, range.whole_bytes)
    and bit.band(address:byte(#range.whole_bytes + 1) or 0, range.mask) == range.next_byte
end

---@param text string a range, or one address
---@return function, any
function text_tests.cidr(text)
  return is_in_range, parse_range(options.argument("cep.cidr: the argument", options.string, text))
end

return text_tests
