// Reads a key that is named by dotted paths from packed events. One thread at a time for each reader.
struct key_reader;

// `paths` are those of the key's fields. `keeps_digits` is as scalar_keep_digits has it.
struct key_reader *key_reader_new(const char **paths, int32_t count, bool keeps_digits);
void key_reader_free(struct key_reader *reader);
