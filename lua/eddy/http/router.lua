-- Finds a request's route. Of several that fit, a literal segment beats a `:name`, which beats a final `*`.
local errors = require "eddy.base.errors"
local url = require "eddy.http.url"

local ANY = "*"

---@class eddy.Route
---@field what string names it in the log
---@field method string or "*"
---@field path string a pattern, or "*" for what no other route has a path for
---@field handler fun(request: eddy.HttpRequest, connection?: eddy.Connection): any
---@field rules eddy.AccessRules
---@field is_builtin? boolean its handler gets the connection too
---@field is_open? fun(request: eddy.HttpRequest): boolean whether anyone may have this, whatever the rules
---@field on_main? boolean its connections are moved to the main cell
---@field kind eddy.HandlerKind
---@field timeout? number
---@field names? string[] of the pattern's variable parts

---@class eddy.RouteNode
---@field literals table<string, eddy.RouteNode>
---@field routes table<string, eddy.Route> by method
---@field named? eddy.RouteNode
---@field rest? eddy.RouteNode

---@class eddy.HttpRouter
---@field private root eddy.RouteNode
---@field private fallback eddy.RouteNode
---@field private exact table<string, table<string, eddy.Route>> by path and method, those with no variable part
local Router = {}
Router.__index = Router

---@return eddy.RouteNode
local function new_node() return { literals = {}, routes = {} } end

---@private
---@param route eddy.Route
---@return eddy.RouteNode
function Router:node_for(route)
  local node, names = self.root, {}
  for segment, after in route.path:gmatch "/([^/]*)()" do
    local mark, name = segment:match "^([:*])(.*)$"
    if mark == "*" and after <= #route.path or segment == ":" then
      errors.raise("invalid", "%s: a `:` needs a name, and a `*` must be the last part of the path", route.what)
    end
    local children, key =
      mark and node or node.literals, mark and (mark == ":" and "named" or "rest") or url.decode(segment)
    children[key] = children[key] or new_node()
    node, names[#names + 1] = children[key], name == "" and "*" or name
  end
  route.names = names
  if #names == 0 then self.exact[route.path] = node.routes end
  return node
end

---Raises if two routes would take the same requests.
---@param routes eddy.Route[]
---@param later_wins? boolean of two such routes, in place of raising
---@return eddy.HttpRouter
function Router.new(routes, later_wins)
  local self = setmetatable({ root = new_node(), fallback = new_node(), exact = {} }, Router)
  for _, route in ipairs(routes) do
    local node = route.path == ANY and self.fallback or self:node_for(route)
    local other = node.routes[route.method]
    if other and not later_wins then
      errors.raise("invalid", "%s and %s would take the same requests", other.what, route.what)
    end
    node.routes[route.method] = route
  end
  return self
end

---@param routes table<string, eddy.Route>
---@param method string
---@return eddy.Route?
local function choose(routes, method) return routes[method] or method == "HEAD" and routes.GET or routes[ANY] end

---@class eddy.RouteSearch
---@field method string
---@field path string
---@field values string[]
---@field allowed? table<string, boolean> the methods of routes that fit the path only

---@param node eddy.RouteNode
---@param search eddy.RouteSearch
---@param position integer of a slash in the path, or past its end
---@param count integer how many values are taken
---@return eddy.Route?
local function descend(node, search, position, count)
  local path = search.path
  if position > #path then
    local route = choose(node.routes, search.method)
    if route then return route end
    for method in pairs(node.routes) do
      search.allowed = search.allowed or {}
      search.allowed[method] = true
    end
    return nil
  end
  local after = path:find("/", position + 1, true) or #path + 1
  local segment = url.decode(path:sub(position + 1, after - 1))
  local route = node.literals[segment] and descend(node.literals[segment], search, after, count)
  if not route and node.named and segment ~= "" then
    search.values[count + 1] = segment
    route = descend(node.named, search, after, count + 1)
  end
  if route or not node.rest then return route end
  search.values[count + 1] = url.decode(path:sub(position + 1))
  return descend(node.rest, search, #path + 1, count + 1)
end

---@param methods table<string, boolean>
---@return string
local function list_allowed(methods)
  local list = {}
  methods.HEAD = methods.HEAD or methods.GET
  for method in pairs(methods) do
    list[#list + 1] = method
  end
  table.sort(list)
  return table.concat(list, ", ")
end

---Sets the request's `params`.
---@param request eddy.HttpRequest
---@param method string
---@return eddy.Route? route
---@return string? allowed if there is no route, but there are some for other methods
function Router:find(request, method)
  local routes = self.exact[request.path]
  local route = routes and choose(routes, method)
  if route then return route end
  -- A request meant for a proxy names the host too.
  if request.path:byte() ~= 47 then request.path = request.path:match "^%a+://[^/]*(/.*)" or "/" end
  local search = { method = method, path = request.path, values = {} }
  route = descend(self.root, search, 1, 0)
  if not route then
    if search.allowed then return nil, list_allowed(search.allowed) end
    return choose(self.fallback.routes, method)
  end
  local params = {}
  for index = 1, #route.names do
    params[route.names[index]] = search.values[index]
  end
  request.params = params
  return route
end

return Router
