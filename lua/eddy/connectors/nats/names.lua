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

---@param subject string
---@param filter string
---@return boolean # whether the filter matches every subject that `subject` matches
local function is_covered(subject, filter)
  local next_token = subject:gmatch "[^.]+"
  for wanted in filter:gmatch "[^.]+" do
    local token = next_token()
    if wanted == ">" then return token ~= nil end
    if not token or token == ">" or wanted ~= "*" and wanted ~= token then return false end
  end
  return next_token() == nil
end

---Whether `subject` asks for no more than a stream with those subjects holds. A wildcard over several of the stream's
---subjects counts too, since someone has listed them by hand.
---@param subject string
---@param filters string[]
---@return boolean
function names.is_within(subject, filters)
  local matches = 0
  for _, filter in ipairs(filters) do
    if is_covered(subject, filter) then return true end
    matches = matches + (is_covered(filter, subject) and 1 or 0)
  end
  return matches > 1
end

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
