-- Where the offsets of followed files are stored. Every key begins with the loop's name and a zero byte.
local stored = { PATHS = "follow", GLOBS = "follow files" }

---@param mark string a follower's
---@return string # the part that tells the file from others, whatever it holds
function stored.identity_of(mark) return mark:match "^%x+ %x+" end

return stored
