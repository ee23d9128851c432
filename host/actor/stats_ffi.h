// Gives the envelope that waits after this one, or the first if `envelope` is 0; 0 if there is none. Call it on the
// actor's own cell, with a ref that has a slot.
int32_t stats_next_envelope(const struct actor_registry *registry, const struct actor_ref *ref, int32_t envelope);
