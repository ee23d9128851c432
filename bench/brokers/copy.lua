-- Passes events on, as they are.
return function(event) return event end
