-- `eddy cancel`
return require "eddy.cli.console.workflow"
