// Whether the list that is the first item of `holder`, a Lua table, has room for another item, as one that was written
// with a last nil has. The FFI cannot pass a table itself, and a C function would end a compiled trace.
bool nil_field_may_end_in_nil(const void *holder);
