#pragma once

#include "cell/cell.h"
#include "stream/batch.h"
#include "stream/follower_ffi.h"
