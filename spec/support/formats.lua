-- Passes files through the binary unchanged, for the specs of formats.
local run = require "spec.support.run"

local formats = { PASS = "return function(event) return event end" }

-- Runs a bash script in which `pass FLAGS...` copies events, with failures in `failed`. Gives them as `result.failed`.
function formats.shell(script, files, keep)
  files, keep = files or {}, { "failed", unpack(keep or {}) }
  files[".pass.lua"] = formats.PASS
  local result =
    run.shell('pass() { eddy run .pass.lua --failed failed "$@"; }\n' .. script, { files = files, keep = keep })
  result.failed = run.records(result.files.failed)
  return result
end

-- Reads a file of that text at the address, such as "in.csv?text=zip".
function formats.read(address, text)
  return formats.shell("pass --from " .. run.quote(address), { [address:match "^[^?]*"] = text })
end

-- The same for a file in which nothing may fail or be logged.
function formats.events(address, text)
  local result = formats.read(address, text)
  if result.status ~= 0 or result.stderr ~= "" then error(("status %d: %s"):format(result.status, result.stderr), 2) end
  return result.lines
end

return formats
