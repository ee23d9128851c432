#include "window/rows.h"

enum { HEAD_BYTES = 1 + sizeof(uint32_t) };

static void end_row(struct rows *rows, double time) {
  bytes_append(&rows->ends, &(uint32_t){rows->packed.size}, sizeof(uint32_t));
  bytes_append(&rows->times, &time, sizeof time);
}

static bool write_part(const struct core *core, const struct window_row *row, int32_t part, struct bytes *out) {
  if (part == ROW_KEY) {
    struct span key = keyed_packed(&row->group->key);
    bytes_append(out, key.data, key.size);
  } else if (part < 0) {
    value_put_number(out, part == ROW_FROM ? row->from : part == ROW_TO ? row->to : (double)row->group->stored.id);
  } else {
    const struct aggregate *aggregate = &core->columns[COLUMNS_BEFORE_AGGREGATES + part].aggregate;
    if (row->is_running) return aggregate->kind->running.write(aggregate, row->states + aggregate->running_offset, out);
    return aggregate->kind->state.write(aggregate, row->states + aggregate->offset, out);
  }
  return true;
}

void rows_write(struct core *core, const struct window_row *row, double time) {
  struct bytes *out = &core->rows.packed;
  size_t start = out->size;
  value_put_head(out, PACKED_RECORD, 0);
  bytes_append(out, core->layout.data, core->layout.size);
  size_t key = start + HEAD_BYTES;
  for (size_t at = 0; at < core->row_fields.size; at += sizeof(struct row_field)) {
    const struct row_field *field = (const struct row_field *)(core->row_fields.data + at);
    size_t value = out->size;
    if (write_part(core, row, field->part, out)) {
      key += field->key_size;
      // Only an object, and no record, keeps a number's spelling when it is built.
      if (out->data[value] == PACKED_SPELLED) out->data[start] = PACKED_OBJECT;
    } else {
      // A field that is left out loses its place in the layout.
      out->size -= field->key_size;
      memmove(out->data + key, out->data + key + field->key_size, out->size - key);
    }
  }
  packed_put_count(out->data + start + 1, key - start - HEAD_BYTES);
  end_row(&core->rows, time);
}

void rows_write_pair(struct core *core, struct span left, struct span right, double time) {
  struct span layout = span_of_string(left.size == 0 ? "\12right" : right.size == 0 ? "\10left" : "\10left\12right");
  struct bytes *out = &core->rows.packed;
  value_put_head(out, PACKED_RECORD, layout.size);
  bytes_append(out, layout.data, layout.size);
  bytes_append(out, left.data, left.size);
  bytes_append(out, right.data, right.size);
  end_row(&core->rows, time);
}

struct span rows_at(const struct rows *rows, int32_t place) {
  const uint32_t *ends = (const uint32_t *)rows->ends.data;
  size_t start = place > 0 ? ends[place - 1] : 0;
  return (struct span){rows->packed.data + start, ends[place] - start};
}

void rows_judge(struct core *core, bool matches) {
  struct rows *rows = &core->rows;
  bool is_kept = matches && !(core->matched && *core->matched);
  if (core->matched) *core->matched = matches;
  core->awaits_judgement = false;
  if (is_kept) return;
  rows->packed.size -= rows_at(rows, rows_count(rows) - 1).size;
  rows->ends.size -= sizeof(uint32_t);
  rows->times.size -= sizeof(double);
}

void rows_filter(struct core *core, bool *matched) {
  if (!core->when.selection) return;
  fields_look_at(core->when_fields, rows_at(&core->rows, rows_count(&core->rows) - 1));
  bool passes = filter_passes(core->when.filter, core->when_fields);
  core->matched = matched;
  core->awaits_judgement = true;
  if (!passes || core->is_when_decided) rows_judge(core, passes);
}
