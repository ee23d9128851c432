// JSON text, by way of the C++ libraries: parsing, checking UTF-8, and the digits of a double. Any thread.
#pragma once

#include "base/bytes.h"
#include "value/packed.h"

enum {
  // This many bytes after a text must be readable, whatever they hold.
  JSON_PADDING = 64,
  JSON_MOST_NUMBER_BYTES = 32,
};

enum json_strictness {
  JSON_STRICT,
  // NaN and the infinities are null. Bytes that are not UTF-8, and half a surrogate pair, are U+FFFD.
  JSON_LENIENT,
};

enum json_outcome {
  JSON_BROKEN, // json_describe_fault tells why
  JSON_SOUND,
  JSON_TOLERATED, // null stands for NaN or an infinity
  JSON_REPAIRED,  // U+FFFD stands for something
};

// For one thread at a time.
struct json_parser;
struct projection;

struct json_parser *json_parser_new(void);
void json_parser_free(struct json_parser *parser);

// Parses one JSON value. The text must last until the value has been packed.
enum json_outcome json_parse(struct json_parser *parser, struct span text, enum json_strictness strictness);
// Appends the packed form of the value that was parsed last, whole if `projection` is NULL. Of two equal keys, the
// first gives the place and the last the value.
void json_pack(struct json_parser *parser, const struct projection *projection, struct bytes *packed);
struct scalar;
// Gives a member of the value that was parsed last. False if it can only be read once it is packed.
bool json_read_member(const struct json_parser *parser, struct span name, struct scalar *value);
// Forgets that value, and gives back its memory if it was large.
void json_parser_trim(struct json_parser *parser);

static inline struct span json_without_bom(struct span text) {
  return span_starts_with(text, "\xef\xbb\xbf") ? span_from(text, 3) : text;
}

bool json_is_utf8(struct span text);

// The double nearest to a JSON number. Infinite if it is too large.
double json_read_double(struct span numeral);
// Writes a finite number and returns the end. Beyond 2^53 it has an exponent, so that it is read back as a double.
char *json_put_number(char *to, double number);
char *json_put_integer(char *to, uint64_t bits, bool is_signed);
