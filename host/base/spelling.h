// Finds the known word that a mistyped word was meant to be.
#pragma once

#include "base/spelling_ffi.h"
