#include "format/sniff.h"

enum { CSV_LINES = 8 };

#define UTF_16 "is UTF-16; convert it to UTF-8, as with iconv -f UTF-16 -t UTF-8"
#define UTF_32 "is UTF-32; convert it to UTF-8, as with iconv -f UTF-32 -t UTF-8"

// `?` stands for any byte but zero, and `0` for zero.
static const struct {
  const char *pattern;
  const char *cause;
} signatures[] = {
    {"\xff\xfe"
     "00",
     UTF_32},
    {"00\xfe\xff", UTF_32},
    {"?000", UTF_32},
    {"\xff\xfe", UTF_16},
    {"\xfe\xff", UTF_16},
    {"?0?0", UTF_16},
    {"0?0?", UTF_16},
    {"\x1f\x8b", "is compressed with gzip; pipe it through zcat"},
    {"\x28\xb5\x2f\xfd", "is compressed with zstd; pipe it through zstdcat"},
    {"\xfd"
     "7zX",
     "is compressed with xz; pipe it through xzcat"},
    {"BZh9", "is compressed with bzip2; pipe it through bzcat"},
    {"PK\x03\x04", "is a zip archive, or a spreadsheet; unpack it, or export it as JSON"},
};

// As far as the text goes.
static bool fits(struct span text, const char *pattern) {
  for (size_t at = 0; pattern[at] && at < text.size; at++) {
    bool is_zero = text.data[at] == 0;
    if (pattern[at] == '?' ? is_zero : pattern[at] == '0' ? !is_zero : pattern[at] != text.data[at]) return false;
  }
  return true;
}

enum sniff sniff_encoding(struct span start, bool is_final, const char **cause) {
  for (size_t index = 0; index < sizeof signatures / sizeof *signatures; index++) {
    bool is_short = start.size < strlen(signatures[index].pattern);
    if (!fits(start, signatures[index].pattern) || (is_short && is_final)) continue;
    if (is_short) return SNIFF_UNSURE;
    *cause = signatures[index].cause;
    return SNIFF_REFUSED;
  }
  return SNIFF_FINE;
}

// A bit for each kind of delimiter that stands outside quotes.
static unsigned delimiters_in(struct span line) {
  unsigned found = 0;
  bool is_quoted = false;
  for (size_t at = 0; at < line.size; at++) {
    char byte = line.data[at];
    at += is_quoted && byte == '\\';
    is_quoted ^= byte == '"';
    if (!is_quoted) found |= (byte == ',') | (byte == ';') << 1 | (byte == '\t') << 2 | (byte == '|') << 3;
  }
  return found;
}

// The first two lines share a delimiter, and none of the first few looks like an event.
enum sniff sniff_csv(struct span start, bool is_final, const char **cause) {
  unsigned shared = ~0U;
  int count = 0;
  while (count < CSV_LINES && (start.size > 0 || !is_final)) {
    const char *newline = memchr(start.data, '\n', start.size);
    if (!newline && !is_final) return SNIFF_UNSURE;
    struct span line = {0};
    packed_take_span(&start, newline ? (size_t)(newline - start.data) + 1 : start.size, &line);
    line = without_margins(line);
    if (line.size == 0) continue;
    if (++count <= 2) shared &= delimiters_in(line);
    if (*line.data == '{' || *line.data == '[' || !shared) return SNIFF_FINE;
  }
  if (count < 2) return SNIFF_FINE;
  *cause = "looks like CSV, not JSON; convert it, or read its lines with format=text";
  return SNIFF_REFUSED;
}
