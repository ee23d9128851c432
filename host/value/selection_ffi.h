// A loop's `where` and `fields`, compiled. It never changes, so any number of threads may use it at once.
struct selection;

// A selection begins with one reference, and is freed when the last is released. Both take NULL too.
struct selection *selection_retain(struct selection *selection);
void selection_release(struct selection *selection);
