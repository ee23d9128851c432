// Tells whether any event has a field, so that a run can name a field that its author has misspelt.
struct batch;
struct field_check;

struct field_check *field_check_new(const char *dotted_path, size_t size);
void field_check_free(struct field_check *check);
bool field_check_finds(struct field_check *check, const struct batch *batch, int32_t first, int32_t count);
