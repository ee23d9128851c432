-- Where other folders can watch the loops of this cell.
local Hook = require "eddy.base.hook"

return {
  ---`(loop, batch, index)`: an event is about to be taken. While this has a listener, loops take one event at a time.
  taking = Hook.new(),
  ---`(loop, slice)`: the slice's results and errors are final, and are about to be stored.
  finished = Hook.new(),
  ---`(loop, place, err, record, slice, index)`: a failure is final. `record(slice, index)` gives its record.
  ---`slice` is given only if an event failed by itself, rather than an instance, a row or a result.
  failed = Hook.new(),
}
