-- Arguments: how many queries, how many at once, and how many rows each gives.
local eddy = require "eddy"

local db = eddy.postgres("main", { pool = 8 })

eddy.main(function(count, at_once, rows_each)
  local next_number, sum = 0, 0
  count, rows_each = tonumber(count), tonumber(rows_each)
  local function work()
    while next_number < count do
      local first = next_number * 7919 % 90000
      next_number = next_number + 1
      for _, row in ipairs(db:query("select * from users where id >= $1 and id < $2", first, first + rows_each)) do
        sum = sum + row.id + #row.name + row.profile.level
      end
    end
  end
  local tasks = {}
  for index = 1, tonumber(at_once) do
    tasks[index] = eddy.task(work)
  end
  for _, task in ipairs(tasks) do
    task:await()
  end
  print(sum)
end)
