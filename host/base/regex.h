#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/regex_ffi.h"
