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

// Writes the text and a newline, and gives their size. `packed` is empty, unless build_all made the value of it
// with the set JSON_DIRECT_NAMES. Then the other fields come from there, and the text is that of the whole event. It
// needs the padding of packed_json.h.
int32_t json_direct_write(const void *slots, void *to, size_t room, const char *packed, size_t packed_size);
