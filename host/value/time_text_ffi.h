struct zone;

// Reads a time as logs spell it, and gives epoch milliseconds, or NaN. docs/time.md lists the spellings; a bare number
// is not among them. `zone` is for a text that names none, and NULL is UTC. `near` is a neighbouring time or NaN: it
// picks the year if the text has none, and one of the two instants of an hour that the clocks show twice.
double time_parse(const char *text, size_t size, const struct zone *zone, double near);
