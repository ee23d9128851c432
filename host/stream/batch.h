// Cutting a batch keeps the stream's order and is quick. Parsing it is the slow part, which threads can share out.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "stream/batch_ffi.h"

struct framer;

// Takes every event that the framer has whole. NULL if there is none, and no refusal either.
struct batch *batch_cut(struct framer *framer);
void batch_parse(struct batch *batch, struct json_parser *parser);
// About how much memory it has once it is parsed.
size_t batch_weight(const struct batch *batch);
