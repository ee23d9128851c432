local lfs = require "lfs"
local run = require "spec.support.run"

-- Packaging is the same for every build, and a sanitized binary would not be the one that it packs.
if not run.binary:find "/build/eddy$" then return end

local function make(targets)
  return ("env -u MAKEFLAGS -u MAKELEVEL make -s -C %s -o build/eddy %s >/dev/null\n"):format(
    run.quote(lfs.currentdir()),
    targets
  )
end

describe("an installed eddy", function()
  it("runs, has a man page, completes in bash and zsh, and uninstalls whole", function()
    local result = run.shell("set -e\n" .. make 'install DESTDIR="$PWD/root" PREFIX=/opt/e' .. [[
      cd root/opt/e
      echo '{"a":1,"b":2}' | bin/eddy run :pick -- b
      MANWIDTH=200 man --warnings -l share/man/man1/eddy.1 | grep -c -e '--from ADDRESS' -e ':dedupe'
      . share/bash-completion/completions/eddy
      try() { COMP_WORDS=(eddy "$@") COMP_CWORD=$#; _eddy || true; echo "${COMPREPLY[*]}"; }
      try ch; try run --fa; try run --clock v; try run : ded; try queue pus
      zsh -n share/zsh/site-functions/_eddy
      ls share/eddy/lua/eddy/init.lua share/doc/eddy/eddy.service >/dev/null
      cd ../../..
    ]] .. make 'uninstall DESTDIR="$PWD/root" PREFIX=/opt/e' .. "find root -type f")
    assert.equal("", result.stderr)
    assert.same({ '{"b":2}', "3", "check", "--failed", "virtual", "dedupe", "push" }, result.lines)
  end)

  it("comes in a package that names its libraries", function()
    local deb = run.quote(lfs.currentdir()) .. "/build/eddy_*.deb"
    local script = "set -e\n"
      .. make "deb"
      .. "dpkg-deb -x %s root; root/usr/bin/eddy --version; dpkg-deb -f %s Depends"
    local result = run.shell(script:gsub("%%s", function() return deb end), { seconds = 200 })
    assert.matches("^eddy %d+%.%d+%.%d+\n.*libuv1.*libcurl4", result.stdout)
  end)
end)
