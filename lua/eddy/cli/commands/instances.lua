-- `eddy instances`
return require "eddy.cli.console.workflow"
