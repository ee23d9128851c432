-- What `require "eddy.log"` gives.
return require "eddy.runtime.log"
