-- Runs an app whose text is each of `versions` in turn. In each, `reload()` installs the next and prints the outcome.
local run = require "spec.support.run"

local PRELUDE = [[
  local eddy = require "eddy"; local function reload()
    local state = eddy.state("versions", { next = 2 })
    os.rename("v" .. state.next .. ".lua", "app.lua"); state.next = state.next + 1
    local ok, got = pcall(require("eddy.app.reload").run)
    print(not ok and "refused: " .. tostring(got) or ("+%s ~%s -%s"):format(
      table.concat(got.added, ","), table.concat(got.changed, ","), table.concat(got.removed, ",")))
  end;]]

return function(versions, given)
  given = given or {}
  given.files = given.files or {}
  for number, text in ipairs(versions) do
    given.files[number == 1 and "app.lua" or "v" .. number .. ".lua"] = PRELUDE:gsub("\n", " ") .. text
  end
  return run.shell(given.shell or "exec eddy run app.lua " .. (given.flags or "--clock virtual"), given)
end
