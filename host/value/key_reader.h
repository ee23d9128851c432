#pragma once

#include "value/scalar.h"

#include "value/key_reader_ffi.h"

// The value lasts until the next call, and as long as the event.
const struct scalar *key_reader_read(struct key_reader *reader, struct span event);
