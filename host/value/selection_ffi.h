// A loop's `where` and `fields`, compiled. It never changes, so any number of threads may use it at once.
struct selection;

struct batch;

// Work that follows parsing, on the thread that has parsed a batch. Several threads may run it at once.
struct selection_stage {
  void *context;
  // Its result becomes the batch's `staged`.
  void *(*run)(const void *context, const struct batch *batch);
  void (*free_result)(void *result);
  void (*free_context)(void *context); // when the selection is freed
};

// Only once, and before any reader has the selection.
void selection_set_stage(struct selection *selection, const struct selection_stage *stage);

// A selection begins with one reference, and is freed when the last is released. Both take NULL too.
struct selection *selection_retain(struct selection *selection);
void selection_release(struct selection *selection);
