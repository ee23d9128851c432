#include <endian.h>
#include <limits.h>
#include <lj_ctype.h>
#include <lj_obj.h>
#include <lj_tab.h>
#include <math.h>

#include "value/field_names.h"
#include "value/json_direct_ffi.h"
#include "value/json_output.h"
#include "value/packed_json.h"
#include "value/shapes.h"
#include "value/skip.h"

enum {
  // A cycle ends here too.
  MOST_DEPTH = 32,
  MOST_NODES = 512,
  // A shape with no list of keys has each of them searched for among all the nodes.
  MOST_SEARCHED_NODES = 32,
  MOST_SORTED = 64,
  WORD_BITS = 64,
  // Before each value and key there is room for this much, which is any but a string, and what closes all the tables.
  MARGIN_BYTES = JSON_MOST_NUMBER_BYTES + 2 * MOST_DEPTH + 16,
};

struct writing {
  const GCtab *array_metatable;
  uint64_t null;
  uint64_t shape_mark;
  const char *limit; // the margin follows it
  int depth;
  bool has_no_room;
};

// An object whose members are being written.
struct object {
  const GCtab *table;
  const GCtab *spellings;
  uint32_t left;
  uint64_t written[MOST_NODES / WORD_BITS]; // a bit for each node
};

// These return the end of what they wrote, or NULL for a value that is not taken.
static char *put_other(struct writing *writing, char *to, const TValue *value);

static inline struct span span_of(const GCstr *string) {
  return (struct span){strdata(string), string->len};
}

static char *lack_room(struct writing *writing) {
  writing->has_no_room = true;
  return NULL;
}

// As copy_if_plain, with fewer branches. The text lies in a Lua string, whose header makes it safe to read a word that
// begins before the text.
static inline __attribute__((always_inline)) bool copy_string_if_plain(char *to, struct span text) {
  if (text.size - 1 >= sizeof(uint64_t)) return copy_if_plain(to, text);
  uint64_t word = 0;
  memcpy(&word, text.data + text.size - sizeof word, sizeof word);
  size_t spare_bits = (sizeof word - text.size) * CHAR_BIT;
  word = le64toh(word) >> spare_bits;
  memcpy(to, &(uint64_t){htole64(word)}, sizeof word);
  return (special_bits(word) & EACH_BYTE * 0x80) << spare_bits == 0;
}

static inline __attribute__((always_inline)) char *put_text(struct writing *writing, char *to, struct span text) {
  if (writing->limit - to < (ptrdiff_t)text.size) return lack_room(writing);
  if (!copy_string_if_plain(to + 1, text)) {
    return writing->limit - to < (ptrdiff_t)most_string_bytes(text.size) ? lack_room(writing)
                                                                         : put_special_string(to, text);
  }
  to[0] = to[text.size + 1] = '"';
  return to + text.size + 2;
}

// Each value is followed by a comma, and the last comma becomes the closing bracket.
static inline __attribute__((always_inline)) char *put_item(struct writing *writing, char *to, const TValue *value) {
  to = tvisstr(value) ? put_text(writing, to, span_of(strV(value))) : put_other(writing, to, value);
  if (to) *to++ = ',';
  return to;
}

static char *close_with(char *to, char bracket) {
  if (!to) return NULL;
  to -= to[-1] == ',';
  *to = bracket;
  return to + 1;
}

static inline const Node *find_node(const GCtab *table, const GCstr *key) {
  const Node *node = hashstr(table, key);
  while (node && !(tvisstr(&node->key) && strV(&node->key) == key)) {
    node = nextnode(node);
  }
  return node && !tvisnil(&node->val) ? node : NULL;
}

static const Node *search_node(const GCtab *table, struct span key) {
  const Node *nodes = noderef(table->node);
  for (const Node *node = nodes; node <= nodes + table->hmask; node++) {
    if (!tvisnil(&node->val) && span_equals(span_of(strV(&node->key)), key)) return node;
  }
  return NULL;
}

static char *put_spelled(struct writing *writing, char *to, const Node *node, const TValue *spelling) {
  if (!tvisstr(spelling)) return NULL;
  struct span text = span_of(strV(spelling));
  if (!tvisnumber(&node->val) || json_read_double(text) != numberVnum(&node->val)) {
    return put_item(writing, to, &node->val);
  }
  if (writing->limit - to < (ptrdiff_t)text.size) return lack_room(writing);
  return packed_put(packed_put(to, text.data, text.size), ",", 1);
}

// With no node, the member is null. The key lies in a Lua string.
static inline __attribute__((always_inline)) char *put_member(struct writing *writing, char *to, struct object *object,
                                                              struct span key, const Node *node) {
  to = put_text(writing, to, key);
  if (!to) return NULL;
  *to++ = ':';
  if (!node) return packed_put(to, "null,", 5);
  size_t place = node - noderef(object->table->node);
  uint64_t bit = UINT64_C(1) << place % WORD_BITS;
  // Only a corrupt message has a key twice.
  if (object->written[place / WORD_BITS] & bit) return NULL;
  object->written[place / WORD_BITS] |= bit;
  object->left--;
  const Node *spelling = object->spellings ? find_node(object->spellings, strV(&node->key)) : NULL;
  return spelling ? put_spelled(writing, to, node, &spelling->val) : put_item(writing, to, &node->val);
}

static const GCtab *table_at(const GCtab *list, uint32_t index) {
  return index < list->asize && tvistab(arrayslot(list, index)) ? tabV(arrayslot(list, index)) : NULL;
}

// Writes the members that the shape names.
static char *put_laid_out(struct writing *writing, char *to, struct object *object, const GCtab *shape) {
  const GCtab *keys = table_at(shape, SHAPE_KEYS_FIELD);
  if (!tvisstr(arrayslot(shape, SHAPE_LAYOUT_FIELD))) return NULL;
  if (!keys && object->table->hmask >= MOST_SEARCHED_NODES) return NULL;
  object->spellings = table_at(shape, SHAPE_SPELLINGS_FIELD);
  struct span layout = span_of(strV(arrayslot(shape, SHAPE_LAYOUT_FIELD)));
  struct span key;
  bool is_null = false;
  for (uint32_t number = 1; to && packed_take_key(&layout, &key, &is_null); number++) {
    const Node *node = keys ? find_node(object->table, strV(arrayslot(keys, number))) : search_node(object->table, key);
    if (node || is_null) to = put_member(writing, to, object, key, node);
  }
  return to;
}

static char *put_sorted(struct writing *writing, char *to, struct object *object) {
  if (object->left > MOST_SORTED) return NULL;
  struct member members[object->left];
  const Node *nodes = noderef(object->table->node);
  uint32_t count = 0;
  for (uint32_t place = 0; count < object->left; place++) {
    if (tvisnil(&nodes[place].val) || object->written[place / WORD_BITS] >> place % WORD_BITS & 1) continue;
    members[count++] = (struct member){.key = span_of(strV(&nodes[place].key)), .value_place = (int)place};
  }
  if (count > 1) json_sort_members(members, count);
  for (uint32_t number = 0; number < count && to; number++) {
    to = put_member(writing, to, object, members[number].key, &nodes[members[number].value_place]);
  }
  return to;
}

// How many fields it has outside its array part. False unless they all have strings for keys.
static bool count_fields(const GCtab *table, uint32_t *count) {
  const Node *nodes = noderef(table->node);
  bool has_other_key = false;
  for (const Node *node = nodes; node <= nodes + table->hmask; node++) {
    *count += !tvisnil(&node->val);
    has_other_key |= !tvisnil(&node->val) & !tvisstr(&node->key);
  }
  return !has_other_key;
}

// False unless those of its array part that are not nil run from 1 on.
static bool count_elements(const GCtab *table, uint32_t *count) {
  for (uint32_t index = 0; index < table->asize; index++) {
    if (!tvisnil(arrayslot(table, index)) && ++*count != index) return false;
  }
  return true;
}

static char *put_table(struct writing *writing, char *to, const GCtab *table) {
  const GCtab *metatable = tabref(table->metatable);
  bool is_marked_array = metatable == writing->array_metatable;
  const GCtab *shape = is_marked_array ? NULL : metatable;
  if (shape && (shape->asize <= SHAPE_MARK_FIELD || arrayslot(shape, SHAPE_MARK_FIELD)->u64 != writing->shape_mark)) {
    return NULL;
  }
  uint32_t fields = 0;
  uint32_t length = 0;
  if (table->hmask >= MOST_NODES || !count_fields(table, &fields) || !count_elements(table, &length)) return NULL;
  if (length > 0 && (fields > 0 || shape)) return NULL;
  if (length > 0 || (is_marked_array && fields == 0)) {
    *to++ = '[';
    for (uint32_t index = 1; index <= length && to; index++) {
      to = put_item(writing, to, arrayslot(table, index));
    }
    return close_with(to, ']');
  }
  struct object object = {.table = table, .left = fields};
  *to++ = '{';
  if (shape) to = put_laid_out(writing, to, &object, shape);
  return close_with(to && object.left > 0 ? put_sorted(writing, to, &object) : to, '}');
}

static char *put_other(struct writing *writing, char *to, const TValue *value) {
  if (to > writing->limit) return lack_room(writing);
  if (tvisnumber(value)) return isfinite(numberVnum(value)) ? json_put_number(to, numberVnum(value)) : NULL;
  if (tvistab(value)) {
    to = ++writing->depth <= MOST_DEPTH ? put_table(writing, to, tabV(value)) : NULL;
    writing->depth--;
    return to;
  }
  if (tvisbool(value)) return tvistrue(value) ? packed_put(to, "true", 4) : packed_put(to, "false", 5);
  if (tvisnil(value) || value->u64 == writing->null) return packed_put(to, "null", 4);
  CTypeID type = tviscdata(value) ? cdataV(value)->ctypeid : CTID_NONE;
  if (type != CTID_INT64 && type != CTID_UINT64) return NULL;
  return json_put_integer(to, *(const uint64_t *)cdataptr(cdataV(value)), type == CTID_INT64);
}

// Whether the partial event can differ from its packed form only by new fields. If so, its others count as written.
static bool has_only_additions(struct object *object, struct span layout, const struct field_names *names) {
  const Node *nodes = noderef(object->table->node);
  uint64_t written = 0;
  struct span key;
  for (bool is_null = false; packed_take_key(&layout, &key, &is_null);) {
    int place = field_names_find(names, key);
    if (place < 0) continue;
    const Node *name = &noderef(names->set->node)[place];
    const Node *node = find_node(object->table, strV(&name->key));
    if (numberVnum(&name->val) == JSON_DIRECT_ASSIGNS) return false;
    if (node && (tvistab(&node->val) || node - nodes >= WORD_BITS)) return false;
    if (node) written |= UINT64_C(1) << (node - nodes);
  }
  object->written[0] = written;
  object->left -= __builtin_popcountll(written);
  return true;
}

// Writes the members that the layout names. `rest` has their packed values.
static char *put_merged(struct writing *writing, char *to, struct object *object, struct span layout, struct span rest,
                        const struct field_names *names) {
  struct span key;
  for (bool is_null = false; to;) {
    if (writing->limit - to < (ptrdiff_t)((layout.size + rest.size) * PACKED_JSON_MOST_GROWTH)) {
      return lack_room(writing);
    }
    to = packed_json_put_members(to, &layout, &rest, names);
    if (!to || !packed_take_key(&layout, &key, &is_null)) break;
    if (!is_null) packed_skip_value(&rest);
    const GCstr *name = strV(&noderef(names->set->node)[field_names_find(names, key)].key);
    const Node *node = find_node(object->table, name);
    if (node || is_null) to = put_member(writing, to, object, span_of(name), node);
  }
  return to;
}

static char *put_partial(struct writing *writing, char *to, const GCtab *table, const GCtab *set,
                         const struct json_direct_origin *origin) {
  struct field_names names = field_names_of(set);
  struct object object = {.table = table};
  if (table->hmask >= MOST_NODES || !count_fields(table, &object.left)) return NULL;
  struct span rest = {origin->packed + 1, origin->packed_size - 1};
  struct span layout = {0};
  packed_take_span(&rest, packed_next_count(&rest), &layout);
  writing->depth++;
  if (origin->text_size > 0 && layout.size > 0 && has_only_additions(&object, layout, &names)) {
    if (writing->limit - to < (ptrdiff_t)origin->text_size) return lack_room(writing);
    to = packed_put(to, origin->text, origin->text_size);
    to[-1] = ',';
  } else {
    *to = '{';
    to = put_merged(writing, to + 1, &object, layout, rest, &names);
  }
  to = close_with(to && object.left > 0 ? put_sorted(writing, to, &object) : to, '}');
  return to ? to + 1 : NULL;
}

int32_t json_direct_write(const void *slots, void *to, size_t room, const struct json_direct_origin *origin) {
  const TValue *slot = tvref(((const GCtab *)slots)->array);
  if (room <= MARGIN_BYTES) return JSON_DIRECT_NO_ROOM;
  struct writing writing = {
      .array_metatable = tabV(&slot[JSON_DIRECT_ARRAY_METATABLE]),
      .null = slot[JSON_DIRECT_NULL].u64,
      .shape_mark = slot[JSON_DIRECT_SHAPE_MARK].u64,
      .limit = (char *)to + room - MARGIN_BYTES,
  };
  const TValue *value = &slot[JSON_DIRECT_VALUE];
  bool is_partial = origin && *origin->packed == PACKED_OBJECT && !tabref(tabV(value)->metatable);
  char *end = is_partial ? put_partial(&writing, to, tabV(value), tabV(&slot[JSON_DIRECT_NAMES]), origin)
                         : put_item(&writing, to, value);
  if (!end) return writing.has_no_room ? JSON_DIRECT_NO_ROOM : JSON_DIRECT_NOT_TAKEN;
  end[-1] = '\n';
  return (int32_t)(end - (char *)to);
}
