-- The host under the limits and kernels that it meets in production.
local ffi = require "ffi"
local run = require "spec.support.run"
local scratch = require "spec.support.scratch"
local served = require "spec.support.served"

-- Such builds have no slabs, and reserve terabytes of addresses.
local unless_sanitized = run.read("/proc/self/maps"):find "libmimalloc" and it or pending

describe("the default memory limit", function()
  local path = scratch.folder(before_each, after_each)
  ffi.cdef "uint64_t cgroup_memory_limit(const char *membership, const char *root);"

  local function limit(membership, files)
    assert(os.execute("mkdir -p " .. run.quote(path "system.slice/eddy.service")))
    run.write(path "cgroup", membership)
    for folder, text in pairs(files) do
      run.write(path(folder .. "/memory.max"), text .. "\n")
    end
    return tonumber(ffi.C.cgroup_memory_limit(path "cgroup", path()))
  end

  it("knows a container's cgroup v2", function() assert.equal(2 ^ 29, limit("0::/\n", { ["."] = "536870912" })) end)

  it("takes the lowest of a service's cgroup and those above it", function()
    local files = { ["."] = "9000", ["system.slice"] = "7000", ["system.slice/eddy.service"] = "max" }
    assert.equal(7000, limit("1:net_cls:/\n0::/system.slice/eddy.service\n", files))
  end)

  it("finds none under cgroup v1", function() assert.equal(0, limit("4:memory:/\n", { ["."] = "9000" })) end)
end)

describe("the host", function()
  unless_sanitized("names the cause when address space runs out, and never crashes", function()
    local result = run.app(
      [[local kept = {}
      eddy.loop("keep", { scheduler = "pool", script = function(event) kept[#kept + 1] = event end })]],
      {
        shell = [[
        seq 20000 | sed 's/.*/{"n":&}/' >events
        for megabytes in {60..330..9}; do
          (ulimit -c 0 -v $((megabytes * 1024)); exec eddy run app.lua --threads 2 <events 2>log)
          status=$?
          [ $status = 0 ] || { [ $status = 1 ] && grep -q 'ulimit -v' log; } && echo $status || echo "$status $(<log)"
        done | sort -u]],
      }
    )
    assert.equal("1", table.remove(result.lines))
    assert.same(result.lines[1] and { "0" } or {}, result.lines)
  end)

  it("writes out open files as it exits, and waits for no thread that is blocked in a read", function()
    local result = run.app(
      [[local Reader = eddy.actor("Reader", { scheduler = "io", otherwise = function()
        local pipe = io.open("pipe", "r+")
        io.open("reading", "w"):close()
        pipe:read()
      end })
      eddy.main(function()
        Reader:spawn():tell()
        while not eddy.fs.exists "reading" do eddy.sleep(5) end
        file = io.open("unflushed", "w")
        file:write "kept"
        os.exit(7)
      end)]],
      { shell = "mkfifo pipe; eddy run app.lua", keep = { "unflushed" }, seconds = 20 }
    )
    assert.same({ 7, "kept" }, { result.status, result.files.unflushed })
  end)

  unless_sanitized("keeps its data on a kernel with 64 KiB pages", function()
    local lines = run.output(
      [[eddy.main(function()
        local all, kept = {}, {}
        for n = 1, 2e6 do all[n] = { n } end
        for n = 1, 2e6, 2000 do kept[n] = all[n] end
        all = nil
        collectgarbage()
        local sum = 0
        for n, box in pairs(kept) do sum = sum + (box[1] == n and 1 or 0) end
        print(sum)
      end)]],
      {
        files = {
          ["pages.c"] = [[
            #include <stdint.h>
            #include <sys/mman.h>
            #include <sys/syscall.h>
            long syscall(long, ...);
            int getpagesize(void) { return 65536; }
            int madvise(void *start, size_t size, int advice) {
              return (uintptr_t)start % 65536 ? -1 : syscall(SYS_madvise, start, (size + 65535) & -65536, advice);
            }]],
        },
        shell = "cc -shared -fPIC pages.c -o pages.so && LD_PRELOAD=$PWD/pages.so eddy run app.lua",
      }
    )
    assert.same({ "1000" }, lines)
  end)
end)

describe("the sample systemd unit", function()
  it("reaches the host to reload it, and fails when the reload is refused", function()
    local unit = run.read "packaging/eddy.service"
    local folder = unit:match "\nRuntimeDirectory=(%S+)"
    local environment = unit:match("\nEnvironment=([^\n]+)"):gsub("%%t", "$PWD/run")
    local reload = unit:match "\nExecReload=([^\n]+)"
    local lines = served.shell(
      'http.server("web", { listen = 0, routes = {} })',
      ("MAINPID=$pid; ls run/%s | wc -l; %s; echo 'not Lua' >app.lua; %s 2>/dev/null; echo $?"):format(
        folder,
        reload,
        reload
      ),
      { before = ("mkdir -p -m 700 run/%s; export %s"):format(folder, environment) }
    )
    assert.same({ "1", "reloaded; no declaration changed", "1" }, lines)
  end)
end)
