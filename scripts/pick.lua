-- Keeps only the fields that are named, each where it was.
-- eddy run :pick -- id user.name
local eddy = require "eddy"
local json = eddy.json

if #eddy.args == 0 then error("usage: eddy run :pick -- FIELD...", 0) end

---Each dot is taken both as a step and as part of a name.
---@param tree table
---@param path string
local function add(tree, path)
  tree[path] = true
  for dot in path:gmatch "()%." do
    local name = path:sub(1, dot - 1)
    tree[name] = tree[name] or {}
    if tree[name] ~= true then add(tree[name], path:sub(dot + 1)) end
  end
end

---The paths as a tree, in which `true` stands for a whole field.
local wanted, has_steps = {}, false
for _, path in ipairs(eddy.args) do
  eddy.field(path) -- raises if it is no path
  add(wanted, path)
  has_steps = has_steps or path:find(".", 1, true) ~= nil
end

-- A loop's `fields` do not go on into each element of an array, so they choose only among the event's own.
local fields = {}
for name in pairs(wanted) do
  fields[#fields + 1] = name
end

---@param value any
---@param tree table
---@return boolean is_left whether anything in it is wanted
local function prune(value, tree)
  if type(value) ~= "table" then return false end
  local is_left = false
  if value[1] ~= nil then
    for _, item in ipairs(value) do
      is_left = prune(item, tree) or is_left
    end
    return is_left
  end
  for _, name in ipairs(json.keys(value)) do
    local stays = tree[name] == true or tree[name] and prune(value[name], tree[name])
    if not stays then json.remove(value, name) end
    is_left = is_left or stays
  end
  return is_left
end

eddy.loop(":pick", {
  fields = fields,
  script = function(event)
    if type(event) ~= "table" then error("the event is not an object", 0) end
    if has_steps or event[1] ~= nil then prune(event, wanted) end
    return event
  end,
})
