-- All the files that a followed glob or folder matches. A scan finds those that are new, changed, moved or gone.
--
-- A file is known by its identity and its first bytes, never by its name. So one that is rotated, copied or compressed
-- to another name which the glob matches is not read twice.
local Follower = require "eddy.connectors.file.follower"
local FormerOffsets = require "eddy.connectors.file.former_offsets"
local Member = require "eddy.connectors.file.glob_member"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local errno = require "eddy.base.errno"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local glob = require "eddy.connectors.file.glob"
local hash = require "eddy.base.hash"
local json = require "eddy.json"
local lifecycle = require "eddy.runtime.lifecycle"
local rotation_names = require "eddy.connectors.file.rotation_names"
local store = require "eddy.store"
local identity_of = require("eddy.connectors.file.stored").identity_of
local C = require("eddy.base.host").bind("base/clock", "stream/file_search")

-- A follower that is closed keeps its descriptors until its thread next runs, which takes long on a busy machine.
local MOST_FOLLOWERS, MOST_CLOSING = 16, 8
-- Scans take at most this share of the main cell's time.
local LEAST_PAUSE_MS, SCAN_SHARE = 200, 0.05
-- A file that has not changed for this long is no input, and so holds no rule's clock back.
local IDLE_MS = 60000
-- A file that has changed within this time may be a copy of which too little is written to tell.
local COPY_MS = 2000
-- A folder that is missing may only be unmounted.
local MISSING_FOLDER_MS = 3600000

local sighting = ffi.new "struct file_sighting" --[[@as any]]
local search = C.file_search_new()

---@class eddy.SeenFile: eddy.FileStamp
---@field path string
---@field mark string
---@field text_mark? string an archive's, as its text would have it
---@field rotated_from? string if the glob does not match it, the path that it had
---@field written_ms? number likewise

---@alias eddy.FilesByPath table<string, eddy.GlobMember|eddy.SeenFile> the members, and the files that a scan has found

---@class eddy.FollowedGlob: eddy.Followed
---@field settings eddy.FollowSettings
---@field private pattern string
---@field private key string of its own row, and the start of its members'
---@field private count integer of the members that it has ever had
---@field private members eddy.GlobMember[] in the order found
---@field private following eddy.GlobMember[] those that have a follower, the oldest first
---@field private closing_count integer of followers that are closed, and still have their descriptors
---@field private missing_since table<eddy.GlobMember, number> for those whose folder is gone
---@field private alarm eddy.Alarm|false
---@field private complaint string|false why the last scan failed
---@field private busy_ms number how long the last scan kept the cell
---@field private former eddy.FormerOffsets|false during the first scan
---@field private read_copies table<string, number> the size of each copy whose text has all been read, by its identity
---@field private has_scanned boolean
---@field private is_closed boolean
local Glob = {}
Glob.__index = Glob

---@param pattern string
---@param settings eddy.FollowSettings
---@return eddy.FollowedGlob
function Glob.new(pattern, settings)
  local key = settings.intake.name .. "\0" .. glob.absolute(pattern) .. "\0"
  local self = { pattern = pattern, settings = settings, key = key, count = 0, members = {}, following = {} }
  self.closing_count, self.read_copies = 0, {}
  self.missing_since = setmetatable({}, { __mode = "k" })
  -- It stands for the files until the first scan has found them, so that no rule takes the source for silent.
  local function poll() return self.has_scanned and contract.ENDED or contract.LOADING end
  settings.intake.add_input { name = pattern, live = true, poll = poll }
  return setmetatable(self, Glob)
end

---@param number integer a member's
---@return string
function Glob:key_of(number) return ("%s%012d"):format(self.key, number) end

---@param number integer a member's
---@return string
function Glob:series_of(number) return bit.tohex(hash.of_text(self:key_of(number))) end

---@param file eddy.SeenFile|ffi.cdata*
---@return eddy.FileStamp
local function stamp_of(file) return { size = file.size, changed_ms = file.changed_ms } end

---@param path string
---@return eddy.SeenFile?
local function inspect(path)
  if not C.file_search_inspect(path, sighting) then return nil end
  return { path = path, mark = ffi.string(sighting.mark), size = sighting.size, changed_ms = sighting.changed_ms }
end

---@return string? # that of the file which has just been located
local function sighted_text_mark() return sighting.text_mark[0] ~= 0 and ffi.string(sighting.text_mark) or nil end

---@param stamp eddy.FileStamp
---@return number
local function age_ms(stamp) return C.clock_epoch_ms() - stamp.changed_ms end

---@param member eddy.GlobMember
---@return boolean
function Glob.is_idle(_, member) return age_ms(member.stamp) >= IDLE_MS end

---@param member eddy.GlobMember
---@param follower eddy.FileFollower the one that it gives up
function Glob:close_follower(member, follower)
  self.closing_count = self.closing_count + 1
  follower:close(function()
    self.closing_count = self.closing_count - 1
    self.settings.intake.wake()
  end)
  for place, other in ipairs(self.following) do
    if other == member then table.remove(self.following, place) end
  end
end

---Takes a follower from another member if there are too many. One whose file is gone could not open it again.
---@param member eddy.GlobMember
---@return boolean # whether it may start one
function Glob:make_room(member)
  if self.closing_count >= MOST_CLOSING then return false end
  local count, caught_up, blocked = 0, nil, nil
  for _, other in ipairs(self.following) do
    if not other.is_gone then
      count, caught_up = count + 1, caught_up or other.is_caught_up and other
      blocked = other:is_blocked() and other or blocked
    end
  end
  if count >= MOST_FOLLOWERS then
    if caught_up then
      caught_up:finish(true)
    elseif blocked then
      blocked:park()
    else
      return false
    end
  end
  self.following[#self.following + 1] = member
  return true
end

---@private
---@return eddy.SeenFile[] files in the order of their names, each once however many links it has, less the store's
---@return table<string, eddy.SeenFile> by_identity
function Glob:list()
  local files, by_identity = {}, {}
  -- Closing a descriptor of the store's file would let go of SQLite's locks on it.
  for _, path in ipairs((glob.expand(glob.escape(store.folder()) .. "/eddy.*"))) do
    if C.file_search_inspect(path, sighting) then by_identity[identity_of(ffi.string(sighting.mark))] = false end
  end
  for _, path in ipairs((glob.expand(self.pattern))) do
    local file = inspect(path)
    if file and by_identity[identity_of(file.mark)] == nil then
      files[#files + 1], by_identity[identity_of(file.mark)] = file, file
    end
  end
  return files, by_identity
end

---Finds the text of a member whose file has changed, or is not among those listed.
---@private
---@param member eddy.GlobMember
---@param listed table<string, eddy.SeenFile>
---@param owners table<string, eddy.GlobMember> by identity
---@return { path: string, written_ms: number }? moved if its file has just left the glob
function Glob:locate(member, listed, owners)
  local identity = identity_of(member.mark)
  local path = listed[identity] and listed[identity].path or member.path
  -- A file that the scan has seen may have been rotated since its folder was listed.
  if listed[identity] then C.file_search_forget(search) end
  local code = C.file_search_locate(search, glob.absolute(path), member.mark, member.stamp.size, sighting)
  if code ~= 0 and errno.name(code) == "ENOENT" and member.copy then
    code = C.file_search_locate(search, glob.absolute(member.copy.path), member.copy.mark, member.copy.size, sighting)
  end
  if code ~= 0 and errno.name(code) == "ENOENT" and member.text_mark then
    code = C.file_search_locate(search, glob.absolute(rotation_names.uncompressed(path)), member.text_mark, 0, sighting)
  end
  local fault = code ~= 0 and errno.name(code)
  local mark = not fault and ffi.string(sighting.mark)
  local found = mark and identity_of(mark)
  self.missing_since[member] = fault == "ENOTDIR" and (self.missing_since[member] or clock.real()) or nil
  local is_unmounted = fault == "ENOTDIR" and clock.real() - self.missing_since[member] < MISSING_FOLDER_MS
  if is_unmounted then return end
  if fault == "ENOENT" or fault == "ENOTDIR" or found and (owners[found] or member) ~= member then
    owners[identity] = owners[identity] ~= member and owners[identity] or nil
    return member:forget()
  end
  if not (mark and found) then
    -- Its follower reports why it cannot be read.
    member.stamp = listed[identity] and stamp_of(listed[identity]) or member.stamp
    return
  end
  local new_path = listed[found] and listed[found].path or ffi.string(sighting.path)
  local has_moved = found ~= identity or new_path ~= member.path
  if found ~= identity then
    member:park()
    owners[identity], owners[found], member.mark, member.copy = nil, member, mark, nil
    member.text_mark = sighted_text_mark()
  end
  member.path, member.stamp = new_path, stamp_of(sighting)
  if has_moved then member:save() end
  -- One that has left the glob is watched for late writes, until it is idle.
  if not listed[found] and not member.input and not member:has_news() and self:is_idle(member) then member:forget() end
  return has_moved and not listed[found] and { path = glob.absolute(new_path), written_ms = sighting.written_ms } or nil
end

---A file may have been rotated several times since the last scan, to names that the glob does not match.
---@param path string where a member's file was
---@param moved { path: string, written_ms: number } where that is now, and when it was last written
---@param files eddy.SeenFile[] gains the rotations that were written later
---@param listed table<string, eddy.SeenFile> likewise
local function add_later_rotations(path, moved, files, listed)
  for _, other in ipairs((glob.expand(rotation_names.pattern(path)))) do
    local file = rotation_names.is_later(glob.absolute(other), moved.path, glob.absolute(path)) and inspect(other)
    if file and sighting.written_ms > moved.written_ms and listed[identity_of(file.mark)] == nil then
      file.rotated_from, file.written_ms = path, sighting.written_ms
      files[#files + 1], listed[identity_of(file.mark)] = file, file
    end
  end
end

---@param file eddy.SeenFile
---@param by_path eddy.FilesByPath
---@return (eddy.GlobMember|eddy.SeenFile)[] # those that it may be a rotation, an archive or the unpacked text of
local function originals_of(file, by_path)
  local originals = {}
  for _, path in ipairs(rotation_names.originals(file.path)) do
    if by_path[path] ~= file then originals[#originals + 1] = by_path[path] end
  end
  for _, extension in ipairs(rotation_names.ARCHIVE_EXTENSIONS) do
    if getmetatable(by_path[file.path .. extension]) == Member then
      table.insert(originals, by_path[file.path .. extension])
    end
  end
  return originals
end

---@param member eddy.GlobMember
---@param copy eddy.SeenFile
local function note_copy(member, copy)
  if member.copy and member.copy.changed_ms >= copy.changed_ms then return end
  member.copy = copy
  member:save()
end

---Whether the file is left alone for now, as a copy that a rotation has made, whose original is yet to be truncated or
---removed.
---@param file eddy.SeenFile
---@param by_path eddy.FilesByPath
---@return boolean is_left
---@return boolean? is_read all of its text has been read in the original
local function is_left_as_copy(file, by_path)
  local may_be = false
  for _, original in ipairs(originals_of(file, by_path)) do
    local is_member = getmetatable(original) == Member
    if original.path ~= file.path and C.file_search_is_copy(file.path, original.path) then
      if not is_member then return true end
      ---@cast original eddy.GlobMember
      note_copy(original, file)
      return true, original:is_stored_to_end()
    end
    -- Of two files that are found together, the shorter is most likely an older rotation, which must not come late.
    may_be = may_be or age_ms(file) < COPY_MS and C.file_search_may_be_copy(file.path, original.mark, is_member)
  end
  return may_be
end

---Adds the file's first bytes to its mark. Only by those can its text be found in a copy or an archive.
---@param file eddy.SeenFile
---@return boolean has_text false if it has been emptied or removed since it was listed
local function mark_head(file)
  local code = C.file_search_locate(search, glob.absolute(file.path), file.mark, 0, sighting)
  -- A follower reports why it cannot be read.
  if code ~= 0 then return errno.name(code) ~= "ENOENT" end
  file.mark, file.size, file.changed_ms = ffi.string(sighting.mark), sighting.size, sighting.changed_ms
  file.text_mark = sighted_text_mark()
  return sighting.has_head
end

---@private
---@param file eddy.SeenFile
---@param names table<string, boolean> those that members have
---@param from_end boolean
function Glob:add_member(file, names, from_end)
  self.count = self.count + 1
  local name = names[file.path] and ("%s (%d)"):format(file.path, self.count) or file.path
  local former = self.former and self.former:find_in(file.path)
  local position = former and former.position or { offset = 0, line = 1, from_end = from_end or nil }
  if former then FormerOffsets.take_over(former) end
  local row = { name = name, path = file.path, file = file.mark, stamp = stamp_of(file), position = position }
  row.text_mark = file.text_mark
  local member = Member.new(self, self.count, row)
  self.members[#self.members + 1] = member
  member:save()
end

---Waits for the store.
---@private
---@param from_end boolean for the files that are new
function Glob:scan(from_end)
  local began = clock.real()
  local files, listed = self:list()
  local owners, kept, by_path, names, earlier_count = {}, {}, {}, {}, self.count
  local left_at, originals = {}, {}
  for _, member in ipairs(self.members) do
    if not member.is_gone then owners[identity_of(member.mark)] = member end
  end
  for _, member in ipairs(self.members) do
    local file = listed[identity_of(member.mark)]
    local is_unchanged = file and file.path == member.path and Member.is_same_stamp(member.stamp, file)
    -- Before `locate`, so that a follower has a scan's time to read the last lines of a file that is gone.
    member:finish_if_idle()
    local path = member.path
    originals[path] = true
    left_at[path] = not member.is_gone and not is_unchanged and self:locate(member, listed, owners) or left_at[path]
    if member.input or not member.is_gone then
      kept[#kept + 1], names[member.name] = member, true
    end
    if not member.is_gone then by_path[member.path] = member end
  end
  for path, moved in pairs(left_at) do
    add_later_rotations(path, moved, files, listed)
  end
  local new_files = {}
  for _, file in ipairs(files) do
    originals[file.path] = true
    if not owners[identity_of(file.mark)] and file.size > 0 and mark_head(file) then
      new_files[#new_files + 1], by_path[file.path] = file, by_path[file.path] or file
    end
  end
  C.file_search_forget(search)
  self.members = kept
  rotation_names.put_rotations_first(new_files, originals)
  local was_followed = from_end and self.former and self.former:judge_followed(self.pattern, files)
  -- A copy that has been read stays so, whatever becomes of its original.
  local read_copies, has_new_copy = {}, false
  for _, file in ipairs(new_files) do
    local identity = identity_of(file.mark)
    local was_read = self.read_copies[identity] == file.size
    local is_left, is_read = is_left_as_copy(file, by_path)
    read_copies[identity] = (was_read or is_read) and file.size or nil
    has_new_copy = has_new_copy or is_read and not was_read or false
    if not (is_left or was_read) then
      self:add_member(file, names, was_followed and not was_followed(file.path) or false)
    end
  end
  self.read_copies = read_copies
  self.busy_ms = clock.real() - began
  -- A member's number tells its events from all others, and its mark leads to them, so both are stored before any is
  -- given.
  if self.count > earlier_count or from_end or has_new_copy then
    store.put(Member.SPACE, self.key, json.encode { count = self.count, read_copies = read_copies })
    store.commit()
  end
  for _, member in ipairs(self.is_closed and {} or self.members) do
    local is_there = not member.is_gone and not self.missing_since[member]
    if is_there and not member.input and member:has_news() then member:add_input() end
  end
  self.has_scanned = true
  self.settings.intake.wake()
end

---@private
function Glob:scan_later()
  if self.is_closed then return end
  self.alarm = clock.alarm(math.max(self.busy_ms / SCAN_SHARE, LEAST_PAUSE_MS), function()
    self.alarm = false
    fiber.spawn_internal(self.rescan, self)
  end, nil, true)
end

---@private
function Glob:rescan()
  local ok, err = xpcall(self.scan, errors.capture, self, false)
  local failure = not ok and errors.capture(err)
  local complaint = failure and not lifecycle.caused(failure) and failure.message
  if complaint and complaint ~= self.complaint then require("eddy.log").warn(complaint .. "; will try again") end
  self.complaint = complaint
  self:scan_later()
end

function Glob:begin(from_end)
  Follower.claim(Member.SPACE, self.settings.intake.name, self.pattern)
  local rows = store.list(Member.SPACE, self.key, self.key .. ":")
  for key, value in pairs(rows) do
    local number, row = tonumber(key:sub(#self.key + 1)), json.decode(value)
    self.members[#self.members + 1] = number and Member.new(self, number, row) or nil
    self.count, self.read_copies = row.count or self.count, row.read_copies or self.read_copies
  end
  table.sort(self.members, function(one, other) return one.number < other.number end)
  self.former = FormerOffsets.load(self.settings.intake.name, self.key)
  if self.is_closed then return end
  self:scan(from_end and not rows[self.key])
  self.former = false
  self:scan_later()
end

function Glob:is_reading()
  for _, member in ipairs(self.following) do
    if not member.is_caught_up and member.unconsumed == 0 then return true end
  end
  return false
end

function Glob:is_over() return self.is_closed end

function Glob:close()
  self.is_closed, self.has_scanned = true, true
  if self.alarm then clock.clear(self.alarm) end
  self.alarm = false
  for _, member in ipairs(self.members) do
    member:park()
    if member.input then member.input:close() end
  end
  self.settings.intake.finish()
end

return Glob
