// Rows that PostgreSQL has sent as text, written as JSON.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/bytes.h"
#include "value/packed.h"

struct cell;
#include "connectors/postgres_ffi.h"

void postgres_json_put_string(struct bytes *json, struct span text);
// A zero byte must follow the text.
void postgres_json_put_value(struct bytes *json, struct span text, struct postgres_type type);
