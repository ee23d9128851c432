#include <cmath>
#include <simdjson.h>
#include <vector>

extern "C" {
#include "value/json_rewrite.h"
#include "value/keys.h"
#include "value/numeral.h"
#include "value/projection.h"
#include "value/scalar.h"
}

namespace dom = simdjson::dom;

static_assert(JSON_PADDING >= simdjson::SIMDJSON_PADDING);

constexpr size_t MOST_KEPT_BYTES = 1 << 20;
// "1," becomes nine bytes.
constexpr size_t MOST_GROWTH = 5;
constexpr size_t SHORT_BYTES = 32;
static_assert(SHORT_BYTES <= simdjson::SIMDJSON_PADDING);
constexpr size_t KNOWN_LAYOUTS = 1024;

constexpr size_t MOST_PROJECTED_MEMBERS = 32;

struct json_parser {
  dom::parser dom;
  // Has room for the deepest value that is allowed. `dom` stops a level short, and json_rewrite then counts exactly.
  dom::parser rewritten_dom;
  struct json_rewrite rewrite {};
  struct keys keys {};
  bytes whole{};
  // Hashes of layouts that are known to have no key twice.
  uint64_t distinct[KNOWN_LAYOUTS]{};
  uint64_t seed = keys_hash({"", 0}) | 1;

  span text{};
  dom::element root;
  bool is_rewritten = false;
  // What has been packed of the value has these, which simdjson may have read inexactly.
  bool met_zero = false;
  bool met_double = false;
};

namespace {

// Each of these returns the end of what it wrote.
char *put_other(json_parser &parser, char *to, dom::element value);

span span_of(std::string_view text) {
  return {text.data(), text.size()};
}

// simdjson's strings and the output both have room to spare, and a copy of fixed size takes no call.
char *put_padded(char *to, std::string_view text) {
  if (text.size() > SHORT_BYTES) return packed_put(to, text.data(), text.size());
  memcpy(to, text.data(), SHORT_BYTES);
  return to + text.size();
}

template <typename Number> char *put_tagged(char *to, packed_tag tag, Number number) {
  *to = static_cast<char>(tag);
  return packed_put(to + 1, &number, sizeof number);
}

inline char *put_value(json_parser &parser, char *to, dom::element value) {
  std::string_view text;
  if (value.get(text) != simdjson::SUCCESS) return put_other(parser, to, value);
  *to = PACKED_STRING;
  return put_padded(packed_put_size(to + 1, text.size()), text);
}

char *put_array(json_parser &parser, char *start, dom::array array) {
  char *to = put_tagged(start, PACKED_ARRAY, uint32_t{0});
  size_t count = 0;
  for (dom::element element : array) {
    to = put_value(parser, to, element);
    count++;
  }
  packed_put_count(start + 1, count);
  return to;
}

uint64_t mix(uint64_t hash, uint64_t word, uint64_t seed) {
  auto product = static_cast<unsigned __int128>(hash ^ word) * seed;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

// Hashing the layout after it is written would stall the processor, which is still storing its parts.
inline uint64_t mix_key(uint64_t hash, std::string_view key, uint64_t seed) {
  uint64_t word = 0;
  for (; key.size() >= sizeof word; key.remove_prefix(sizeof word)) {
    memcpy(&word, key.data(), sizeof word);
    hash = mix(hash, word, seed);
  }
  memcpy(&word, key.data(), sizeof word);
  return mix(hash, word << (63 - 8 * key.size()) << 1 | key.size(), seed);
}

template <typename Fields> char *put_layout(json_parser &parser, char *start, const Fields &fields, uint64_t &hash) {
  char *layout = put_tagged(start, PACKED_OBJECT, uint32_t{0});
  char *to = layout;
  uint64_t seed = hash = parser.seed;
  for (dom::key_value_pair field : fields) {
    to = put_padded(packed_put_key_size(to, field.key.size(), field.value.is_null()), field.key);
    hash = mix_key(hash, field.key, seed);
  }
  packed_put_count(start + 1, to - layout);
  return to;
}

template <typename Fields> char *put_values(json_parser &parser, char *to, const Fields &fields) {
  for (dom::key_value_pair field : fields) {
    if (!field.value.is_null()) to = put_value(parser, to, field.value);
  }
  return to;
}

// Empty if no key stands twice.
std::vector<dom::key_value_pair> merge_equal_keys(struct keys &keys, dom::object object) {
  size_t count = 0;
  for (auto field = object.begin(); field != object.end(); ++field) {
    count++;
  }
  std::vector<dom::key_value_pair> merged;
  keys_reset(&keys, count);
  for (dom::key_value_pair field : object) {
    if (keys_find(&keys, span_of(field.key)) == KEYS_ABSENT) keys_add(&keys, span_of(field.key));
  }
  if (keys.count == count) return merged;
  for (dom::key_value_pair field : object) {
    auto place = static_cast<size_t>(keys_find(&keys, span_of(field.key)));
    if (place == merged.size()) merged.push_back(field);
    merged[place].value = field.value;
  }
  return merged;
}

char *put_object(json_parser &parser, char *start, dom::object object) {
  uint64_t hash = 0;
  char *values = put_layout(parser, start, object, hash);
  uint64_t &known = parser.distinct[hash % KNOWN_LAYOUTS];
  if (known != hash) {
    std::vector<dom::key_value_pair> merged = merge_equal_keys(parser.keys, object);
    if (!merged.empty()) return put_values(parser, put_layout(parser, start, merged, hash), merged);
    known = hash;
  }
  return put_values(parser, values, object);
}

char *put_integer(json_parser &parser, char *to, int64_t integer) {
  if (parser.is_rewritten) {
    return numeral_pack(to, reinterpret_cast<const span *>(parser.rewrite.numerals.data)[integer], NUMERAL_KEEP_LONG);
  }
  if (integer > LARGEST_EXACT_INTEGER || integer < -LARGEST_EXACT_INTEGER) return put_tagged(to, PACKED_INT64, integer);
  parser.met_zero |= integer == 0;
  return put_tagged(to, PACKED_NUMBER, static_cast<double>(integer));
}

char *put_other(json_parser &parser, char *to, dom::element value) {
  switch (value.type()) {
  case dom::element_type::INT64:
    return put_integer(parser, to, value.get_int64().value_unsafe());
  case dom::element_type::UINT64:
    return put_tagged(to, PACKED_UINT64, value.get_uint64().value_unsafe());
  case dom::element_type::DOUBLE:
    parser.met_double = true;
    return put_tagged(to, PACKED_NUMBER, value.get_double().value_unsafe());
  case dom::element_type::OBJECT:
    return put_object(parser, to, value.get_object().value_unsafe());
  case dom::element_type::ARRAY:
    return put_array(parser, to, value.get_array().value_unsafe());
  case dom::element_type::BOOL:
    *to = value.get_bool().value_unsafe() ? PACKED_TRUE : PACKED_FALSE;
    return to + 1;
  default:
    *to = PACKED_NULL;
    return to + 1;
  }
}

// Packs what the paths lead to, if that takes only objects in which each path finds one value. Null otherwise, as
// projection_copy then has the rules.
char *put_projected(json_parser &parser, char *start, dom::element value, const projection &step) {
  dom::object object;
  if (value.get(object) != simdjson::SUCCESS) return nullptr;
  // Not an array of elements, which would each be constructed.
  union member {
    struct {
      const projection *step;
      dom::element value;
    } found;
    member() {}
  } members[MOST_PROJECTED_MEMBERS];
  member *end = members;
  char *layout = put_tagged(start, PACKED_OBJECT, uint32_t{0});
  char *to = layout;
  for (auto field = object.begin(), last = object.end(); field != last; ++field) {
    const projection *child = projection_find(&step, span_of(field.key()));
    if (!child) continue;
    for (const member *earlier = members; earlier < end; earlier++) {
      if (earlier->found.step == child) return nullptr;
    }
    if (end == members + MOST_PROJECTED_MEMBERS) return nullptr;
    end++->found = {child, field.value()};
    to = put_padded(packed_put_key_size(to, field.key().size(), field.value().is_null()), field.key());
  }
  packed_put_count(start + 1, to - layout);
  for (const member *each = members; each < end; each++) {
    if (each->found.step->is_whole) {
      if (!each->found.value.is_null()) to = put_value(parser, to, each->found.value);
      continue;
    }
    char *inner = to;
    to = put_projected(parser, inner, each->found.value, *each->found.step);
    if (!to || to == inner + 1 + sizeof(uint32_t)) return nullptr;
  }
  return to;
}

bool parse_rewritten(json_parser &parser, json_strictness strictness) {
  const bytes &text = parser.rewrite.text;
  parser.is_rewritten = json_rewrite_text(&parser.rewrite, parser.text, strictness) &&
                        parser.rewritten_dom.parse(text.data, text.size, false).get(parser.root) == simdjson::SUCCESS;
  return parser.is_rewritten;
}

void pack(json_parser &parser, const projection *paths, bytes *packed) {
  size_t size = parser.text.size + (parser.is_rewritten ? parser.rewrite.text.size : 0);
  char *start = bytes_room(packed, (size + 1) * MOST_GROWTH + SHORT_BYTES);
  char *end = paths ? put_projected(parser, start, parser.root, *paths) : put_value(parser, start, parser.root);
  if (end) {
    packed->size += end - start;
    return;
  }
  parser.whole.size = 0;
  pack(parser, nullptr, &parser.whole);
  projection_copy(paths, {parser.whole.data, parser.whole.size}, packed);
}

void limit_depth(dom::parser &dom) {
  if (dom.allocate(0, JSON_MOST_DEPTH) != simdjson::SUCCESS) abort();
}

void free_buffers(json_parser &parser) {
  json_rewrite_free(&parser.rewrite);
  keys_free(&parser.keys);
  bytes_free(&parser.whole);
}

} // namespace

json_parser *json_parser_new() {
  auto *parser = new json_parser;
  limit_depth(parser->dom);
  return parser;
}

void json_parser_free(json_parser *parser) {
  if (parser) free_buffers(*parser);
  delete parser;
}

json_outcome json_parse(json_parser *parser, span text, json_strictness strictness) {
  parser->text = text;
  parser->is_rewritten = false;
  if (parser->dom.parse(text.data, text.size, false).get(parser->root) == simdjson::SUCCESS) return JSON_SOUND;
  return parse_rewritten(*parser, strictness) ? parser->rewrite.outcome : JSON_BROKEN;
}

void json_pack(json_parser *parser, const projection *projection, bytes *packed) {
  size_t before = packed->size;
  parser->met_zero = parser->met_double = false;
  pack(*parser, projection, packed);
  // simdjson keeps no number's digits, and reads -0 as the integer 0.
  bool is_inexact = (parser->met_double && json_may_have_long_number(parser->text)) ||
                    (parser->met_zero && json_may_have_negative_zero(parser->text));
  if (!is_inexact || !parse_rewritten(*parser, JSON_STRICT)) return;
  packed->size = before;
  pack(*parser, projection, packed);
}

bool json_read_member(const json_parser *parser, span name, scalar *value) {
  dom::object object;
  if (parser->is_rewritten || parser->root.get(object) != simdjson::SUCCESS) return false;
  dom::element found;
  bool is_found = false;
  for (auto field = object.begin(), last = object.end(); field != last; ++field) {
    if (field.key_length() != name.size || !span_equals(span_of(field.key()), name)) continue;
    found = field.value();
    is_found = true;
  }
  *value = {};
  std::string_view text;
  if (!is_found || found.is_null()) {
    value->kind = SCALAR_MISSING;
  } else if (found.get(text) == simdjson::SUCCESS) {
    value->kind = SCALAR_STRING;
    value->text = span_of(text);
  } else if (found.is_bool()) {
    value->kind = found.get_bool().value_unsafe() ? SCALAR_TRUE : SCALAR_FALSE;
  } else {
    value->kind = SCALAR_NUMBER;
    return found.get(value->number) == simdjson::SUCCESS && std::fabs(value->number) < LARGEST_EXACT_INTEGER;
  }
  return true;
}

void json_parser_trim(json_parser *parser) {
  if (parser->dom.capacity() <= MOST_KEPT_BYTES) return;
  parser->dom = dom::parser();
  parser->rewritten_dom = dom::parser();
  limit_depth(parser->dom);
  free_buffers(*parser);
}
