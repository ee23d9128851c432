// Packs a few fields of a JSON object in one pass over its text, which is far quicker than parsing it.
//
// It checks all of the text, and gives what json_pack would. It takes only the usual: anything else, and every fault,
// is left to json_parse. Any thread, but one at a time for each scanner.
#pragma once

#include "value/projection.h"

enum { JSON_SCAN_KNOWN_KEYS = 64, JSON_SCAN_KEY_WORDS = 3 };

// The key that came at one place in the last event. The next one is likely to have it there too.
struct known_key {
  uint64_t words[JSON_SCAN_KEY_WORDS]; // its text, from the opening quote to the colon
  uint64_t masks[JSON_SCAN_KEY_WORDS];
  const struct projection *parent;
  const struct projection *step;
  size_t size;
};

// For one projection. A zeroed one is ready.
struct json_scanner {
  struct known_key keys[JSON_SCAN_KNOWN_KEYS];
  int32_t debt;    // rises with each text that it declines
  int32_t resting; // how many more it declines unread
};

// The text must be UTF-8, with JSON_PADDING after it. False leaves `out` as it was.
bool json_scan(struct json_scanner *scanner, const struct projection *projection, struct span text, struct bytes *out);
