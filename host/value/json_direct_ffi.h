// Writes compact JSON by reading LuaJIT's tables in place. Unlike json_write it makes no call of Lua's API, so compiled
// Lua can call it. It takes the usual values only, and leaves every other, and every error, to that.

// The FFI cannot pass a table, so the caller fills a list and passes that list's address.
enum json_direct_slot {
  JSON_DIRECT_VALUE = 1,
  JSON_DIRECT_ARRAY_METATABLE,
  JSON_DIRECT_NULL,
  JSON_DIRECT_SHAPE_MARK,
  JSON_DIRECT_NAMES
};

enum { JSON_DIRECT_NOT_TAKEN = 0, JSON_DIRECT_NO_ROOM = -1 };

// In the set JSON_DIRECT_NAMES, what the code that gets a partial event may do to a field.
enum json_direct_use { JSON_DIRECT_READS, JSON_DIRECT_ASSIGNS };

// What build_all made a value of, with that set.
struct json_direct_origin {
  const char *packed; // with the padding of packed_json.h
  size_t packed_size;
  const char *text;
  size_t text_size; // 0 unless the text is canonical
};

// Writes the text and a newline, and gives their size. With an origin, the text is that of the whole event.
int32_t json_direct_write(const void *slots, void *to, size_t room, const struct json_direct_origin *origin);
