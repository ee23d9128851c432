// The key for a packed list of values (value/key.h), or NULL if one of them cannot be part of a key. The text lasts
// until this thread's next call.
const char *key_of_packed_list(const char *packed, size_t packed_size, size_t *size);
