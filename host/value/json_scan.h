// Packs JSON in one pass over its text, either whole or just a few fields. That takes under half the time of parsing
// it with simdjson and packing the result.
//
// It checks all of the text, and gives what json_pack would. It takes only the usual: anything else, and every fault,
// is left to json_parse. Any thread, but one at a time for each scanner.
#pragma once

#include "value/keys.h"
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
};

enum {
  JSON_SCAN_EXPECTING_DEPTH = 8,
  JSON_SCAN_EXPECTED_AT_EACH_DEPTH = 8,
  JSON_SCAN_EXPECTED_BYTES = 1000,
  JSON_SCAN_DISTINCT_LAYOUTS = 1024,
};

// That of the last object under some key. The next one is likely to have it too.
struct expected_layout {
  size_t size;
  char bytes[JSON_SCAN_EXPECTED_BYTES + 16]; // with room to read a short key's bytes at once
};

// A zeroed one is ready. Its owner frees `keys`.
struct json_whole_scanner {
  // By depth. The first row stays empty, for all deeper objects.
  struct expected_layout expected[1 + JSON_SCAN_EXPECTING_DEPTH][JSON_SCAN_EXPECTED_AT_EACH_DEPTH];
  uint64_t distinct[JSON_SCAN_DISTINCT_LAYOUTS]; // hashes of layouts that are known to have no key twice
  struct keys keys;
};

// For both, the text must be UTF-8, with JSON_PADDING after it. False leaves `out` as it was.
bool json_scan(struct json_scanner *scanner, const struct projection *projection, struct span text, struct bytes *out);
// A text is *canonical* if writing its value as JSON is sure to give the same bytes.
bool json_scan_whole(struct json_whole_scanner *scanner, struct span text, struct bytes *out, bool *is_canonical);
