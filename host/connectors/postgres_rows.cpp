// It reads JSON with simdjson's on-demand parser, which gives the text of a value: a number keeps every digit, and a
// nested value goes to a `json` column as it was written.
#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <ctime>
#include <string>
#include <vector>

extern "C" {
struct cell;
#include "connectors/postgres_ffi.h"

#include "connectors/postgres_rows_ffi.h"
}

namespace {

using simdjson::ondemand::json_type;
using simdjson::ondemand::value;
using std::string;
using std::string_view;

constexpr uint32_t NULL_CELL = UINT32_MAX;
// The first millisecond of the year 1, and of the year 10000.
constexpr double EARLIEST_MS = -62135596800e3, LATEST_MS = 253402300800e3;

struct row_cell {
  int32_t column;
  uint32_t start; // in `texts`, where a zero byte ends it
};

simdjson::ondemand::parser &own_parser() {
  thread_local simdjson::ondemand::parser parser;
  return parser;
}

string_view text_of(value json) {
  string_view text = simdjson::to_json_string(json).value();
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

void put_timestamp(string &out, double epoch_ms) {
  double seconds = std::floor(epoch_ms / 1000);
  auto moment = static_cast<time_t>(seconds);
  tm fields{};
  gmtime_r(&moment, &fields);
  char text[96];
  long microseconds = std::min(std::lround((epoch_ms - seconds * 1000) * 1000), 999999L);
  out.append(text,
             snprintf(text, sizeof text, "%04d-%02d-%02d %02d:%02d:%02d.%06ld+00", fields.tm_year + 1900,
                      fields.tm_mon + 1, fields.tm_mday, fields.tm_hour, fields.tm_min, fields.tm_sec, microseconds));
}

// A number is a timestamp in epoch milliseconds. PostgreSQL reads neither 1.0 nor 1e3 as an integer.
void put_number(string &out, string_view numeral, uint8_t kind) {
  auto is_digit = [](char byte) { return byte == '-' || (byte >= '0' && byte <= '9'); };
  bool is_odd_integer = kind == POSTGRES_INTEGER && !std::all_of(numeral.begin(), numeral.end(), is_digit);
  // Unlike a double, it holds every 64-bit integer.
  long double number = is_odd_integer || kind == POSTGRES_TIMESTAMP ? strtold(numeral.data(), nullptr) : 0;
  size_t last = is_odd_integer ? numeral.find_last_not_of('0') : 0;
  if (kind == POSTGRES_TIMESTAMP && number >= EARLIEST_MS && number < LATEST_MS) {
    put_timestamp(out, static_cast<double>(number));
  } else if (is_odd_integer && numeral[last] == '.') {
    out += numeral.substr(0, last);
  } else if (is_odd_integer && numeral.find_first_of("eE") != string_view::npos && number == std::trunc(number) &&
             std::fabs(number) < 0x1p63) {
    out += std::to_string(static_cast<int64_t>(number));
  } else {
    out += numeral;
  }
}

void put_scalar(string &out, value json, uint8_t kind) {
  json_type type = json.type();
  if (type == json_type::string && kind != POSTGRES_JSON) {
    out += json.get_string().value();
  } else if (type == json_type::number) {
    put_number(out, text_of(json), kind);
  } else {
    out += text_of(json);
  }
}

// The parser has limited the depth.
void put_array(string &out, value json, postgres_type type) { // NOLINT(misc-no-recursion)
  string element_text;
  char before = '{';
  for (value element : json.get_array()) {
    out += before;
    before = type.delimiter;
    if (element.type() == json_type::null) {
      out += "NULL";
    } else if (element.type() == json_type::array && type.kind != POSTGRES_JSON) {
      put_array(out, element, type);
    } else {
      element_text.clear();
      put_scalar(element_text, element, type.kind);
      out += '"';
      for (char byte : element_text) {
        if (byte == '"' || byte == '\\') out += '\\';
        out += byte;
      }
      out += '"';
    }
  }
  out += before == '{' ? "{}" : "}";
}

// False if the text has a zero byte, at which libpq would cut it short.
bool put_value(string &out, value json, postgres_type type) {
  size_t start = out.size();
  if (type.delimiter && json.type() == json_type::array) {
    put_array(out, json, type);
  } else {
    put_scalar(out, json, type.kind);
  }
  return out.find('\0', start) == string::npos;
}

void put_copy_text(string &out, const char *text) {
  while (true) {
    size_t plain = strcspn(text, "\\\t\n\r");
    out.append(text, plain);
    char special = text[plain];
    if (!special) return;
    out += special == '\\' ? "\\\\" : special == '\t' ? "\\t" : special == '\n' ? "\\n" : "\\r";
    text += plain + 1;
  }
}

} // namespace

struct postgres_rows {
  const postgres_column *columns;
  std::vector<string_view> names;
  bool ignores_unknown;
  std::vector<postgres_row> all;
  std::vector<row_cell> cells; // each row's are in the order of the columns
  string texts;
  int32_t faulty_count;
  size_t converted; // bytes of JSON
  string chosen, copy;
  std::vector<const char *> values;
  postgres_parameters parameters;
};

namespace {

// Fields mostly come in the order of the columns, so the search begins at `likely`. A name that was not quoted when the
// table was made is in lower case, and takes a field of any case.
int32_t find_column(const postgres_rows &rows, string_view field, size_t likely) {
  size_t count = rows.names.size();
  for (size_t tried = 0; tried < count; tried++) {
    size_t column = likely + tried - (likely + tried < count ? 0 : count);
    if (rows.names[column] == field) return static_cast<int32_t>(column);
  }
  string lower(field);
  for (char &byte : lower)
    byte = byte >= 'A' && byte <= 'Z' ? static_cast<char>(byte - 'A' + 'a') : byte;
  auto found = std::find(rows.names.begin(), rows.names.end(), lower);
  return found == rows.names.end() ? -1 : static_cast<int32_t>(found - rows.names.begin());
}

// Of two fields for one column, the later counts.
void add_cell(postgres_rows &rows, const postgres_row &row, row_cell added) {
  auto first = rows.cells.begin() + row.first_cell;
  auto place = rows.cells.end();
  while (place != first && place[-1].column > added.column)
    place--;
  if (place != first && place[-1].column == added.column) {
    place[-1] = added;
  } else {
    rows.cells.insert(place, added);
  }
}

postgres_row_fault add_fields(postgres_rows &rows, const postgres_row &row, simdjson::ondemand::object object,
                              string_view &name) {
  int32_t column = -1;
  for (simdjson::ondemand::field field : object) {
    name = field.unescaped_key();
    column = find_column(rows, name, column + 1);
    if (column < 0 && rows.ignores_unknown) continue;
    if (column < 0) return POSTGRES_ROW_UNKNOWN_FIELD;
    row_cell added{column, NULL_CELL};
    if (field.value().type() != json_type::null) {
      added.start = rows.texts.size();
      if (!put_value(rows.texts, field.value(), rows.columns[column].type)) return POSTGRES_ROW_ZERO_BYTE;
      rows.texts += '\0';
    }
    add_cell(rows, row, added);
  }
  return POSTGRES_ROW_SOUND;
}

// The line must be followed by the parser's padding.
void add_row(postgres_rows &rows, string_view text, uint32_t start) {
  auto size = static_cast<uint32_t>(text.size());
  postgres_row row{start, size, POSTGRES_ROW_NO_OBJECT, static_cast<uint32_t>(rows.cells.size()), 0};
  string_view name;
  try {
    simdjson::ondemand::document line = own_parser().iterate(text.data(), size, size + simdjson::SIMDJSON_PADDING);
    row.fault = add_fields(rows, row, line.get_object(), name);
  } catch (const simdjson::simdjson_error &) {
    name = {};
  }
  if (row.fault != POSTGRES_ROW_SOUND) {
    rows.faulty_count++;
    rows.cells.resize(row.first_cell);
    rows.cells.push_back({0, static_cast<uint32_t>(rows.texts.size())});
    rows.texts.append(name) += '\0';
  }
  row.cell_count = rows.cells.size() - row.first_cell;
  rows.all.push_back(row);
}

} // namespace

postgres_rows *postgres_rows_new(const postgres_column *columns, int32_t column_count, bool ignores_unknown) {
  auto *rows = new postgres_rows{};
  rows->columns = columns;
  rows->ignores_unknown = ignores_unknown;
  for (int32_t column = 0; column < column_count; column++)
    rows->names.emplace_back(columns[column].name);
  return rows;
}

void postgres_rows_extend(postgres_rows *rows, const char *lines, size_t size) {
  simdjson::padded_string padded(lines + rows->converted, size - rows->converted);
  for (string_view rest = padded; !rest.empty();) {
    string_view line = rest.substr(0, rest.find('\n'));
    add_row(*rows, line, size - rest.size());
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  }
  rows->converted = size;
}

void postgres_rows_free(postgres_rows *rows) {
  delete rows;
}

int32_t postgres_rows_count(const postgres_rows *rows) {
  return static_cast<int32_t>(rows->all.size());
}

int32_t postgres_rows_count_faulty(const postgres_rows *rows) {
  return rows->faulty_count;
}

const postgres_row *postgres_rows_all(const postgres_rows *rows) {
  return rows->all.data();
}

const char *postgres_rows_faulty_field(const postgres_rows *rows, int32_t index) {
  return rows->texts.data() + rows->cells[rows->all[index].first_cell].start;
}

const char *postgres_rows_columns(postgres_rows *rows, int32_t first, int32_t count) {
  std::vector<int32_t> uses(rows->names.size());
  int32_t sound_count = 0;
  for (int32_t index = first; index < first + count; index++) {
    const postgres_row &row = rows->all[index];
    if (row.fault != POSTGRES_ROW_SOUND) continue;
    sound_count++;
    for (uint32_t at = 0; at < row.cell_count; at++)
      uses[rows->cells[row.first_cell + at].column]++;
  }
  rows->chosen.clear();
  for (size_t column = 0; column < uses.size(); column++) {
    if (uses[column] > 0 && uses[column] < sound_count && rows->columns[column].has_default) return nullptr;
    rows->chosen += uses[column] > 0 ? '1' : '0';
  }
  return rows->chosen.c_str();
}

const char *postgres_rows_copy(postgres_rows *rows, int32_t first, int32_t count, size_t *size) {
  string &copy = rows->copy;
  std::vector<int32_t> chosen;
  for (size_t column = 0; column < rows->chosen.size(); column++) {
    if (rows->chosen[column] == '1') chosen.push_back(static_cast<int32_t>(column));
  }
  copy.clear();
  for (int32_t index = first; index < first + count; index++) {
    const postgres_row &row = rows->all[index];
    if (row.fault != POSTGRES_ROW_SOUND) continue;
    const row_cell *next = rows->cells.data() + row.first_cell;
    const row_cell *end = next + row.cell_count;
    for (int32_t column : chosen) {
      uint32_t start = next < end && next->column == column ? (next++)->start : NULL_CELL;
      if (start == NULL_CELL) copy += "\\N";
      if (start != NULL_CELL) put_copy_text(copy, rows->texts.data() + start);
      copy += column == chosen.back() ? '\n' : '\t';
    }
  }
  *size = copy.size();
  return copy.data();
}

const postgres_parameters *postgres_rows_parameters(postgres_rows *rows, int32_t index) {
  const postgres_row &row = rows->all[index];
  rows->values.clear();
  for (uint32_t at = 0; at < row.cell_count; at++) {
    uint32_t start = rows->cells[row.first_cell + at].start;
    rows->values.push_back(start == NULL_CELL ? nullptr : rows->texts.data() + start);
  }
  rows->parameters = {static_cast<int32_t>(row.cell_count), rows->values.data(), nullptr, nullptr};
  return &rows->parameters;
}

const char *postgres_parameter_text(const char *json, size_t size, const postgres_type *type) {
  thread_local string text;
  text.clear();
  // The parser gives no `value` for a scalar that stands alone.
  simdjson::padded_string list("[" + string(json, size) + "]");
  try {
    simdjson::ondemand::document parsed = own_parser().iterate(list);
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.InnerPointer): the analyzer takes a thread_local for a local.
    return put_value(text, parsed.at(0), *type) ? text.c_str() : nullptr;
  } catch (const simdjson::simdjson_error &) {
    return nullptr;
  }
}
