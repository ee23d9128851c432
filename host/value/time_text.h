#pragma once

#include <stddef.h>

#include "value/time_text_ffi.h"
