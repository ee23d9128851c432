-- Keeps the logins.
local eddy = require "eddy"

eddy.loop("logins", { where = { type = "login" }, scheduler = "pool", script = function(row) return row end })
