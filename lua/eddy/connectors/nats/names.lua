-- Subjects, and the names that NATS allows.
local errors = require "eddy.base.errors"
local hash = require "eddy.base.hash"

local LONGEST_SUBJECT, LONGEST_WORD = 255, 48

local names = {}

---@param text string
---@return string # eight hexadecimal digits
function names.digest(text) return bit.tohex(hash.of_text(text), 8) end

---Any text as a name for a stream or a consumer, or as one token of a subject. Different texts give different words.
---@param text string
---@return string
function names.word(text)
  if #text <= LONGEST_WORD and text:find "^[%w_-]+$" then return text end
  return text:sub(1, LONGEST_WORD):gsub("[^%w_-]", "_") .. "-" .. names.digest(text)
end

---@param subject string
---@return string? # what comes before its first wildcard, if it has one
function names.before_wildcard(subject) return ("." .. subject .. "."):match "^%.?(.-)%.[*>]%." end

---Raises unless `subject` is one.
---@param subject string
---@return string address
function names.address(subject)
  local dotted = "." .. subject .. "."
  local fault = subject:find "^//" and "the server goes in NATS_URL, and the address is nats:SUBJECT"
    or #subject > LONGEST_SUBJECT and "a subject has at most 255 bytes"
    or (subject:find "[%c ]" or dotted:find "%.%.") and "a subject is words with dots between them, and has no spaces"
    or dotted:find "%.>%.." and '">" can only end a subject'
    or subject:find "^%$" and 'subjects that begin with "$" belong to the server'
  local shown = subject:gsub("^//.*@", "//")
  if fault then errors.raise("invalid", "%s: %s", errors.show("nats:" .. shown), fault) end
  return "nats:" .. subject
end

return names
