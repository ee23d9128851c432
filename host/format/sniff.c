#include "format/sniff.h"

#include <stdio.h>

#include "format/margins.h"
#include "format/parsing.h"

// Fewer lines that fit nothing are taken as that many broken events.
enum { LEAST_UNKNOWN_LINES = 5, LEAST_FOREIGN_LINES = 2 };

enum { TAR_SIGNATURE_PLACE = 257 };

#define UTF_16 "is UTF-16; read it with encoding=UTF-16"
#define UTF_32 "is UTF-32; read it with encoding=UTF-32"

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
    {"0?0?", UTF_16 "BE"},
    {"\x1f\x8b", "is compressed twice; pipe it through zcat"},
    {"\x28\xb5\x2f\xfd", "is compressed twice; pipe it through zstdcat"},
    {"\xfd"
     "7zX",
     "is compressed with xz; pipe it through xzcat"},
    {"BZh9", "is compressed with bzip2; pipe it through bzcat"},
    {"PK\x03\x04", "is a zip archive, or a spreadsheet; unpack it, or export it as CSV"},
};

// As far as the text goes.
static bool has_signature(struct span text, const char *pattern) {
  for (size_t at = 0; pattern[at] && at < text.size; at++) {
    bool is_zero = text.data[at] == 0;
    if (pattern[at] == '?' ? is_zero : pattern[at] == '0' ? !is_zero : pattern[at] != text.data[at]) return false;
  }
  return true;
}

static bool sniff_text(struct framer *framer) {
  struct span start = framer_rest(framer);
  for (size_t index = 0; index < sizeof signatures / sizeof *signatures; index++) {
    bool is_short = start.size < strlen(signatures[index].pattern);
    if (!has_signature(start, signatures[index].pattern) || (is_short && framer->is_finished)) continue;
    if (!is_short) framer->refusal = signatures[index].cause;
    return false;
  }
  bool is_tar = start.size > TAR_SIGNATURE_PLACE && start.data[TAR_SIGNATURE_PLACE - 1] == 0 &&
                span_starts_with(span_from(start, TAR_SIGNATURE_PLACE), "ustar");
  if (is_tar) framer->refusal = "is a tar archive; unpack it, or pipe it through tar xO";
  return !is_tar;
}

static struct span lookahead_of(const struct framer *framer) {
  struct span ahead = framer_rest(framer);
  if (ahead.size > FRAMER_LOOKAHEAD_BYTES) ahead.size = FRAMER_LOOKAHEAD_BYTES;
  return ahead;
}

// Old spreadsheets end lines with CR alone. To JSON that is white space.
static bool sniff_newline(struct framer *framer) {
  struct span ahead = lookahead_of(framer);
  if (framer->format->kind->is_json || memchr(ahead.data, '\n', ahead.size)) return true;
  if (!framer->is_finished && ahead.size < FRAMER_LOOKAHEAD_BYTES) return false;
  if (ahead.size > 0 && memchr(ahead.data, '\r', ahead.size - 1)) framer->newline = '\r';
  return true;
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

static bool fits(const struct format_kind *kind, const struct framer *framer, struct span line) {
  struct parsing *parsing = parsing_of_thread();
  parsing->format = framer->format;
  parsing->line = 1;
  parsing->is_utf8 = false;
  return kind->fits && kind->fits(parsing, line);
}

// The name of the format that two lines in a row seem to have, or NULL.
static const char *guess(const struct framer *framer, const struct span lines[LEAST_FOREIGN_LINES]) {
  for (const struct format_kind *const *kind = FORMAT_KINDS; *kind; kind++) {
    if (fits(*kind, framer, lines[0]) && fits(*kind, framer, lines[1])) return (*kind)->name;
  }
  return delimiters_in(lines[0]) & delimiters_in(lines[1]) ? "csv" : NULL;
}

// One line that fits is enough. A pipe may well begin with a banner, so until it ends only a known format is refused.
static bool sniff_format(struct framer *framer, char *message) {
  const struct format_kind *kind = framer->format->kind;
  struct span ahead = lookahead_of(framer);
  bool is_full = ahead.size == FRAMER_LOOKAHEAD_BYTES;
  struct span first[LEAST_FOREIGN_LINES];
  int count = 0;
  while (ahead.size > 0) {
    struct line line = framer_take_line(framer, &ahead, framer->is_finished && !is_full);
    while (take_byte(&line.text, 0)) {
    }
    struct span text = without_margins(line.text);
    if (text.size == 0 || !(line.is_whole || is_full || framer->is_quiet)) continue;
    if (fits(kind, framer, text)) return true;
    if (line.is_whole && count < LEAST_FOREIGN_LINES) first[count] = text;
    count += line.is_whole;
  }
  bool is_final = is_full || framer->is_finished;
  if (!is_final && !(framer->is_quiet && count > 0)) return false;
  const char *other = count >= LEAST_FOREIGN_LINES ? guess(framer, first) : NULL;
  if (other) {
    (void)snprintf(message, FORMAT_FAULT_BYTES, "looks like %s, not %s; read it with format=%s",
                   strcmp(other, "csv") == 0 ? "CSV" : other, kind->is_json ? "JSON" : kind->name, other);
  } else if (is_final && count >= LEAST_UNKNOWN_LINES) {
    (void)snprintf(message, FORMAT_FAULT_BYTES,
                   "is not %s; name its format with the format option, or read its lines with format=text",
                   kind->is_json ? "JSON" : kind->name);
  } else {
    return true;
  }
  framer->refusal = message;
  return false;
}

bool sniff(struct sniffing *sniffing, struct framer *framer, char message[FORMAT_FAULT_BYTES]) {
  if (framer->refusal) return false;
  if (!sniffing->is_text && !(sniffing->is_text = sniff_text(framer))) return false;
  if (!sniffing->has_newline && !(sniffing->has_newline = sniff_newline(framer))) return false;
  if (!sniffing->is_in_format) sniffing->is_in_format = !framer->format->kind->fits || sniff_format(framer, message);
  return sniffing->is_in_format;
}
