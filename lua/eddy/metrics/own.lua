-- The metrics that eddy's Lua writes, by their names after `eddy_`. The control thread adds those of the process, the
-- cells and the actors.

---@param kind eddy.MetricType
---@param help string
---@param ... string its labels
---@return { type: eddy.MetricType, help: string, labels: string[], metric: ffi.cdata*? }
local function metric(kind, help, ...) return { type = kind, help = help, labels = { ... } } end

return {
  loop_events_total = metric("counter", "Events taken in.", "loop"),
  loop_results_total = metric("counter", "Results given.", "loop"),
  loop_failures_total = metric("counter", "Events and rule instances that failed for good.", "loop"),
  loop_retries_total = metric("counter", "Attempts that failed and were tried again.", "loop"),
  loop_latency_seconds = metric("histogram", "From taking an event in to handing its results on.", "loop"),
  loop_in_progress = metric("gauge", "Events that are pushed or taken in, and not yet acknowledged.", "loop"),
  loop_started = metric("gauge", "1 unless the loop is stopped.", "loop"),
  loop_clock_lag_seconds = metric("gauge", "How far the event time of its rules and windows is behind.", "loop"),
  input_awaited_seconds = metric("gauge", "How long events have been waiting for this input.", "input", "loop"),
  actor_failures_total = metric("counter", "Errors that went to supervision.", "behaviour"),
  dead_letters_total = metric("counter", "Messages that were not handled.", "reason"),
  rule_starts_total = metric("counter", "Instances started.", "rule"),
  rule_failures_total = metric("counter", "Instances that failed.", "rule"),
  rule_parked = metric("gauge", "Instances that are parked until they are resumed or cancelled.", "rule"),
  rule_instances = metric("gauge", "Live instances.", "rule"),
  lookup_rows = metric("gauge", "Rows held.", "lookup"),
  window_open = metric("gauge", "Open windows, or the events that a join has waiting.", "window"),
  window_rows_total = metric("counter", "Rows of a window or a join.", "window"),
  window_failures_total = metric("counter", "Rows that failed.", "window"),
  channel_published_total = metric("counter", "Calls made.", "channel"),
  subscriber_consumed_total = metric("counter", "Calls that have ended, well or not.", "channel", "subscriber"),
  subscriber_failures_total = metric("counter", "Calls that failed.", "channel", "subscriber"),
  kafka_lag = metric("gauge", "Messages beyond the committed offset of a partition.", "group", "partition", "topic"),
  queue_ready = metric("gauge", "Messages that can be taken now.", "queue"),
  queue_delayed = metric("gauge", "Messages that wait for a retry.", "queue"),
  queue_leased = metric("gauge", "Messages that a loop holds.", "queue"),
  queue_poison = metric("gauge", "Messages in the queue's poison queue.", "queue"),
}
