// The rows of a lookup: packed events by key. One thread changes them, and any thread may read them meanwhile.
struct rows;

// The process's rows of that name, which are never freed.
struct rows *rows_named(const char *name);
// Rows that only the caller knows of, to be swapped in once they are complete.
struct rows *rows_new(void);
void rows_free(struct rows *rows);
// Exchanges the contents at one stroke. No other thread may know of `unshared`.
void rows_swap(struct rows *shared, struct rows *unshared);
double rows_count(struct rows *rows);

// A key as the rows know it: its bytes are equal for all values that are one key, such as 42 and "42". They are stored,
// so they must never change. The first is a hash, which spreads stored rows evenly. They last until this thread's next
// call here. NULL means that the value is missing or cannot be a key.
struct row_key {
  const char *data;
  size_t size;
};

const struct row_key *row_key_of_text(const char *text, size_t size);
const struct row_key *row_key_of_number(double number);
const struct row_key *row_key_of_packed(const char *packed, size_t size);
// `digits_reader` keeps digits, and is asked for an integer beyond 64 bits.
const struct row_key *row_key_of_event(struct key_reader *reader, struct key_reader *digits_reader, const char *event,
                                       size_t size);

// Replaces the key's row; a NULL row removes it.
void rows_put(struct rows *rows, const struct row_key *key, const char *packed, size_t size);
// A copy of the key's row, which lasts until this thread's next call of this, or NULL.
const char *rows_get(struct rows *rows, const struct row_key *key, size_t *size);
