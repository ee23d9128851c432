// Regular expressions, by PCRE2 with its JIT. The library is loaded at the first regex_compile.
// Patterns and subjects are UTF-8. A byte of a subject that is not valid UTF-8 matches nothing, not even a dot.
// A compiled expression never changes, so any number of threads may use it at once.
struct regex;

enum regex_option { REGEX_IGNORE_CASE = 1 };
enum { REGEX_FAULT_SIZE = 200 };

enum regex_status {
  REGEX_FOUND,
  REGEX_NOT_FOUND,
  // The search backtracked past the match limit, or ran out of stack.
  REGEX_GAVE_UP,
};

// Offsets of bytes in the subject, from 0, with `end` exclusive. Both are -1 for a group that took no part.
struct regex_span {
  int32_t start;
  int32_t end;
};

// NULL if it is malformed. Then `fault`, of REGEX_FAULT_SIZE bytes, says why and where.
struct regex *regex_compile(const char *pattern, size_t size, int options, char *fault);
void regex_free(struct regex *regex);

// Not counting group 0, which is the whole match.
int32_t regex_group_count(const struct regex *regex);
// NULL if the group has no name. Several groups may share a name.
const char *regex_group_name(const struct regex *regex, int32_t group);

// Finds the first match at or after `start`. `spans` is NULL, or has room for group 0 and every other group.
// The subject is under 2 GiB.
enum regex_status regex_find(const struct regex *regex, const char *subject, size_t size, size_t start,
                             struct regex_span *spans);
// Finds the match after the one in `spans`, and replaces `spans` with it. An empty match is never found twice.
enum regex_status regex_find_next(const struct regex *regex, const char *subject, size_t size,
                                  struct regex_span *spans);

// One piece of a replacement: the text of a group, or if `group` is -1, that span of the replacement's own text.
struct regex_piece {
  int32_t group;
  struct regex_span span;
};

struct regex_replacement {
  const char *text;
  const struct regex_piece *pieces;
  int32_t piece_count;
  // The result, which lasts until this thread's next call.
  const char *made;
  size_t made_size;
};

// Replaces the first `limit` matches. `spans` is room as for regex_find. It gives up, too, if the result passes 1 GiB.
enum regex_status regex_replace(const struct regex *regex, const char *subject, size_t size, double limit,
                                struct regex_span *spans, struct regex_replacement *replacement);
