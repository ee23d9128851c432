-- A connector for a partitioned log, which shows that one needs no change to the library. `log:FOLDER` reads:
--
--   FOLDER/P                 the messages of partition P, a line each
--   FOLDER/P.offset.MEMBER   how many of its bytes that member has committed
--   FOLDER/P.owner           "MEMBER GENERATION". A member is "a" or "b", as the variable MEMBER says
--
-- The greater offset counts, so a commit that lands after its member has lost the partition undoes no later one.
-- A new generation with the same member is a cooperative move, which finishes what is in hand. Another member revokes.
local Batch = require "eddy.stream.batch"
local Offset = require "eddy.stream.offset"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local eddy = require "eddy"

local PARTITIONS, POLL_MS, MEMBER = 4, 5, os.getenv "MEMBER" or "a"

local function read(path, offset)
  local file = io.open(path)
  if not file then return nil end
  file:seek("set", offset or 0)
  return file:read(4096) or "", file:close()
end

local Partition = {}
Partition.__index = Partition

function Partition.open(intake, path, number, owner)
  local function offset_of(member) return tonumber((read(path .. ".offset." .. member))) or 0 end
  local self = setmetatable({ path = path, owner = owner, offset = math.max(offset_of "a", offset_of "b") }, Partition)
  self.input = Offset.new(intake, self, { name = "log:" .. path, live = true, partition = number })
  self.input.is_shared = true
  self.facts = { unit = "offset", details = function() return { partition = number } end }
  intake.add_input(self.input)
  return self
end

function Partition.position_after(_, batch, index) return batch.events[index].position end

function Partition:store(offset)
  while not read(self.path .. ".owner") do
    eddy.sleep(POLL_MS)
  end
  if not read(self.path .. ".owner"):find("^" .. MEMBER) then return self.input:revoke() end
  local draft = self.path .. "." .. MEMBER
  local file = assert(io.open(draft, "w"))
  assert(file:write(offset, "\n") and file:close() and os.rename(draft, self.path .. ".offset." .. MEMBER))
end

function Partition.poison() error "the specs give a `failed`" end

function Partition:on_closed() self.is_closed = true end

function Partition:fetch()
  if self.input:count_untaken() > 0 then return end
  local texts = {}
  for line in (read(self.path, self.offset) or ""):gmatch "([^\n]*)\n" do
    texts[#texts + 1] = line
  end
  self.input:set_status(#texts > 0 and contract.LOADING or contract.EMPTY)
  if #texts == 0 then return end
  local batch = Batch.of_texts(self.input, texts, self.facts)
  for index, text in ipairs(texts) do
    batch.events[index - 1].line, batch.events[index - 1].position = self.offset, self.offset + #text + 1
    self.offset = self.offset + #text + 1
  end
  self.input:append(batch)
end

local function open(source, intake)
  local partitions, alarm = {}, nil
  local function look_at(number)
    local path, partition = source.folder .. "/" .. number, partitions[number]
    local owner = read(path .. ".owner")
    local is_ours = owner and owner:find("^" .. MEMBER)
    if not partition or partition.is_closed then
      partitions[number] = is_ours and Partition.open(intake, path, number, owner)
    elseif not owner then
      partition.input:set_status(contract.STALLED)
    elseif owner == partition.owner then
      partition:fetch()
    elseif is_ours then
      partition.input:close()
    else
      partition.input:revoke()
    end
  end
  local function look()
    for number = 0, PARTITIONS - 1 do
      look_at(number)
    end
    alarm = clock.alarm(POLL_MS, look)
  end
  local function pause() alarm = alarm and clock.clear(alarm) end
  local function close()
    pause()
    for _, partition in pairs(partitions) do
      if partition then partition.input:close() end
    end
  end
  look()
  return { pause = pause, resume = function() return alarm or look() end, close = close }
end

local function new(folder)
  return contract.source { name = "log:" .. folder, folder = folder, durable = true, live = true, open = open }
end

require("eddy.stream.registry").add("log", { source = { new = new } })
