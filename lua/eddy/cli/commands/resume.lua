-- `eddy resume`
return require "eddy.cli.console.workflow"
