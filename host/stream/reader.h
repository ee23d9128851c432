#pragma once

#include "cell/cell.h"
#include "stream/batch.h"
#include "stream/reader_ffi.h"
