// What a reload changes in a running engine. It may come between any two steps.
struct engine;

void engine_set_lateness(struct engine *engine, double lateness_ms);
// Gives a new engine the other's clock, and copies of the events that it is sorting.
void engine_inherit(struct engine *successor, struct engine *engine);
