// Splits a batch's events among lanes, so that equal keys meet in one lane.
struct key_reader;

// Sets the lane of each of `count` events from `first`. Events that have no usable key share one lane.
void lanes_choose(struct key_reader *reader, const struct batch *batch, int32_t first, int32_t count,
                  int32_t lane_count, int32_t *lanes);
// Lists the numbers from 0 below `count` in `order`, lane by lane and rising within a lane. `starts` gets where each
// lane begins there, and one more for the end.
void lanes_sort(const int32_t *lanes, int32_t count, int32_t lane_count, int32_t *order, int32_t *starts);
