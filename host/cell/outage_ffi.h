// How long eddy's own store or servers have been out, for the whole process. Timeouts do not count that time.
// Any thread. Outages may overlap; `now_ms` is cell_time_ms.
void outage_begin(double now_ms);
void outage_end(double now_ms);
bool outage_is_on(void);
double outage_total_ms(double now_ms);
