// Writes compact JSON from LuaJIT's own serialization of a value (`buffer:encode`). Unlike json_write it needs no Lua
// state, so compiled Lua can call it. It takes the usual values only, and leaves every other, and every error, to that.
// One thread at a time.
struct transcoder;

// The serializer's metatables must be that of arrays, and then the shapes in the order that they are added.
struct transcoder *transcoder_new(void);
// The layout must outlast the transcoder's use.
void transcoder_add_shape(struct transcoder *transcoder, const char *layout, size_t size);
void transcoder_free(struct transcoder *transcoder);

// Gives the size of the text, or 0 for a value that it does not take. The serializer omits a metatable that it does not
// know. So unless it `knows_all` shapes, a nested table that seems to have none is not taken.
int32_t transcoder_run(struct transcoder *transcoder, bool knows_all, const void *serialized, size_t size);
// Good until the next run.
const char *transcoder_text(const struct transcoder *transcoder);
