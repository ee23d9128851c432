-- librdkafka's mock cluster as a program for LuaJIT. It prints its brokers' addresses, which are on loopback, and then
-- answers each line of its input with one line:
--
--   topic NAME PARTITIONS     makes a topic; one that is only used gets four partitions
--   down [BROKER], up [BROKER]
--   leader TOPIC PARTITION BROKER
--   fail REQUEST CODE...      the next requests of that kind get these errors
--   hide TOPIC CODE           the topic's metadata has this error; 0 ends that
--   commit TOPIC GROUP OFFSET sets the offset of partition 0, for a group that has had no member
--   pending TOPIC GROUP       how many messages lie beyond the group's offsets; "?" if the brokers do not say
local ffi = require "ffi"

ffi.cdef [[
  typedef struct { char *topic; int32_t partition; int64_t offset; void *metadata; size_t metadata_size; void *opaque;
    int err; void *private; } partition_t;
  typedef struct { int count, size; partition_t *elements; } list_t;
  void *rd_kafka_conf_new(void);
  int rd_kafka_conf_set(void *conf, const char *name, const char *value, char *fault, size_t size);
  void *rd_kafka_new(int type, void *conf, char *fault, size_t size);
  list_t *rd_kafka_topic_partition_list_new(int size);
  partition_t *rd_kafka_topic_partition_list_add(list_t *list, const char *topic, int32_t partition);
  int rd_kafka_commit(void *client, list_t *list, int is_async);
  int rd_kafka_committed(void *client, list_t *list, int timeout_ms);
  int rd_kafka_offsets_for_times(void *client, list_t *list, int timeout_ms);
  void *rd_kafka_mock_cluster_new(void *client, int broker_count);
  const char *rd_kafka_mock_cluster_bootstraps(void *cluster);
  int rd_kafka_mock_topic_create(void *cluster, const char *topic, int partition_count, int replication);
  void rd_kafka_mock_topic_set_error(void *cluster, const char *topic, int code);
  int rd_kafka_mock_broker_set_down(void *cluster, int32_t broker);
  int rd_kafka_mock_broker_set_up(void *cluster, int32_t broker);
  int rd_kafka_mock_partition_set_leader(void *cluster, const char *topic, int32_t partition, int32_t broker);
  void rd_kafka_mock_push_request_errors_array(void *cluster, int16_t request, size_t count, const int *codes);
]]
local rdkafka = ffi.load "librdkafka.so.1"

local BROKERS, PRODUCER, CONSUMER, END, TIMEOUT_MS = tonumber(arg[1]) or 2, 0, 1, -1, 10000
local REQUESTS = { produce = 0, fetch = 1, commit = 8, offsets = 9, join = 11, heartbeat = 12 }

local function client(kind, properties)
  local conf, fault = rdkafka.rd_kafka_conf_new(), ffi.new "char[512]"
  properties.log_level, properties["reconnect.backoff.max.ms"] = "0", "100"
  for name, value in pairs(properties) do
    assert(rdkafka.rd_kafka_conf_set(conf, name, value, fault, 512) == 0, name)
  end
  return rdkafka.rd_kafka_new(kind, conf, fault, 512)
end

local cluster = rdkafka.rd_kafka_mock_cluster_new(client(PRODUCER, {}), BROKERS)
local address = ffi.string(rdkafka.rd_kafka_mock_cluster_bootstraps(cluster))
local sizes, readers, commands = {}, {}, {}

function commands.topic(name, count)
  sizes[name] = tonumber(count)
  return rdkafka.rd_kafka_mock_topic_create(cluster, name, sizes[name], 1)
end

local function each_broker(call)
  return function(only)
    for broker = tonumber(only) or 1, tonumber(only) or BROKERS do
      call(cluster, broker)
    end
  end
end

commands.down = each_broker(rdkafka.rd_kafka_mock_broker_set_down)
commands.up = each_broker(rdkafka.rd_kafka_mock_broker_set_up)

function commands.leader(topic, partition, broker)
  return rdkafka.rd_kafka_mock_partition_set_leader(cluster, topic, tonumber(partition), tonumber(broker))
end

function commands.fail(request, ...)
  for _, code in ipairs { ... } do
    rdkafka.rd_kafka_mock_push_request_errors_array(cluster, REQUESTS[request], 1, ffi.new("int[1]", tonumber(code)))
  end
end

function commands.hide(topic, code) rdkafka.rd_kafka_mock_topic_set_error(cluster, topic, tonumber(code)) end

local function sum_of_offsets(read, reader, topic)
  local list, sum = rdkafka.rd_kafka_topic_partition_list_new(1), 0
  for partition = 0, (sizes[topic] or 4) - 1 do
    rdkafka.rd_kafka_topic_partition_list_add(list, topic, partition).offset = END
  end
  if read(reader, list, TIMEOUT_MS) ~= 0 then return nil end
  for index = 0, list.count - 1 do
    if list.elements[index].err ~= 0 then return nil end
    sum = sum + math.max(tonumber(list.elements[index].offset), 0)
  end
  return sum
end

local function reader_of(group)
  readers[group] = readers[group] or client(CONSUMER, { ["bootstrap.servers"] = address, ["group.id"] = group })
  return readers[group]
end

function commands.commit(topic, group, offset)
  local list = rdkafka.rd_kafka_topic_partition_list_new(1)
  rdkafka.rd_kafka_topic_partition_list_add(list, topic, 0).offset = tonumber(offset)
  return rdkafka.rd_kafka_commit(reader_of(group), list, 0)
end

function commands.pending(topic, group)
  local committed = sum_of_offsets(rdkafka.rd_kafka_committed, reader_of(group), topic)
  local written = sum_of_offsets(rdkafka.rd_kafka_offsets_for_times, reader_of(group), topic)
  return committed and written and written - committed or "?"
end

io.stdout:setvbuf "line"
print(address)
for line in io.lines() do
  local words = {}
  for word in line:gmatch "%S+" do
    words[#words + 1] = word
  end
  print(commands[words[1]](unpack(words, 2)) or "")
end
