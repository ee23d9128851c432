// A format with its options. It never changes and is never freed, so batches on any thread may point to it.
struct format;

// Each is NULL unless it is given. docs/formats.md has their meanings. A list has a newline after each name.
struct format_options {
  const char *kind;
  const char *each;
  const char *pattern;
  const char *starts;
  const char *encoding;
  const char *delimiter;
  const char *columns;
  const char *text;
};

enum { FORMAT_FAULT_BYTES = 320 };

// Equal options give the same format. NULL if they are wrong, and then `fault` says why.
const struct format *format_find(const struct format_options *options, char *fault);
// JSON in UTF-8, with no options.
const struct format *format_json(void);
