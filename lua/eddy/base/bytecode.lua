-- LuaJIT 2.1's instructions, for the modules that study the user's code.
local bit = require "bit"
local util = require "jit.util"

local band, rshift = bit.band, bit.rshift

local bytecode = {
  ---A call's first argument is this many registers after its function.
  FIRST_ARGUMENT = require("ffi").abi "gc64" and 2 or 1,
  ---@type table<string, integer>
  OPCODES = {},
}

local NAMES =
  [[ISLT ISGE ISLE ISGT ISEQV ISNEV ISEQS ISNES ISEQN ISNEN ISEQP ISNEP ISTC ISFC IST ISF ISTYPE ISNUM MOV NOT
  UNM LEN ADDVN SUBVN MULVN DIVVN MODVN ADDNV SUBNV MULNV DIVNV MODNV ADDVV SUBVV MULVV DIVVV MODVV POW CAT KSTR KCDATA
  KSHORT KNUM KPRI KNIL UGET USETV USETS USETN USETP UCLO FNEW TNEW TDUP GGET GSET TGETV TGETS TGETB TGETR TSETV TSETS
  TSETB TSETM TSETR CALLM CALL CALLMT CALLT ITERC ITERN VARG ISNEXT RETM RET RET0 RET1 FORI JFORI FORL IFORL JFORL ITERL
  IITERL JITERL LOOP ILOOP JLOOP JMP]]
local opcode = 0
for name in NAMES:gmatch "%S+" do
  bytecode.OPCODES[name], opcode = opcode, opcode + 1
end

---What an operand is, by LuaJIT's number for that.
local MODES = { [1] = "written", [2] = "base", [3] = "read", [13] = "jump" }

---The operand D takes the place of B and C.
---@class eddy.Instruction
---@field opcode integer
---@field a integer
---@field b integer
---@field c integer
---@field d integer
---@field a_mode? "written"|"base"|"read" a "base" is the first of several registers
---@field reads table<integer, true> the registers that operands name one by one
---@field target? integer where it may jump to

---@param code function
---@param at integer from 1
---@return eddy.Instruction? # nil past the last
function bytecode.read(code, at)
  local word, modes = util.funcbc(code, at)
  if not (word and modes) then return nil end
  local a, b, d = band(rshift(word, 8), 255), rshift(word, 24), rshift(word, 16)
  local self = { opcode = band(word, 255), a = a, b = b, c = band(d, 255), d = d, a_mode = MODES[band(modes, 7)] }
  local b_mode, last_mode = band(rshift(modes, 3), 15), MODES[band(rshift(modes, 7), 15)]
  self.reads, self.target = {}, last_mode == "jump" and at + 1 + d - 0x8000 or nil
  if self.a_mode == "read" then self.reads[a] = true end
  if MODES[b_mode] == "read" then self.reads[b] = true end
  if last_mode == "read" then self.reads[b_mode == 0 and d or self.c] = true end
  return self
end

---@param code function
---@param number integer as an operand gives it
---@return any # a string or a table
function bytecode.constant(code, number) return util.funck(code, -number - 1) end

return bytecode
