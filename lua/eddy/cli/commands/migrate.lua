-- `eddy migrate`
return require "eddy.cli.console.workflow"
