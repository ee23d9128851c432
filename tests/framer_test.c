#include "unit.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "format/decoder.h"

// Lists the frames that can be cut now, and tells whether the input is refused.
static bool list_frames(struct decoder *decoder, FILE *list, bool with_offsets) {
  struct bytes frames = {0};
  struct framer *framer = decoder_frame(decoder, &frames);
  for (size_t at = 0; at < frames.size; at += sizeof(struct frame)) {
    const struct frame *frame = (const struct frame *)(frames.data + at);
    const char *text = framer->text.data + frame->start;
    (void)fprintf(list, "%" PRIu64 ":%.*s%s", frame->line, (int)frame->size, text, frame->fault ? "!" : "");
    if (with_offsets) (void)fprintf(list, "@%" PRIu64, frame->end_offset);
    (void)fputc('|', list);
  }
  struct bytes text = frames.size > 0 ? framer_detach(framer) : (struct bytes){0};
  bytes_free(&text);
  bytes_free(&frames);
  return framer->refusal != NULL;
}

// Each frame as "line:text|", with "!" for a fault of framing, and "@offset" if asked. The caller frees it.
static char *frames_of(const char *input, size_t first_chunk, size_t chunk, bool with_offsets) {
  char *listed = NULL;
  size_t listed_size = 0;
  FILE *list = open_memstream(&listed, &listed_size);
  struct decoder *decoder = decoder_new(format_json(), (struct decoder_start){0});
  size_t left = strlen(input);
  for (size_t size = first_chunk; !decoder_is_done(decoder); size = chunk) {
    if (size > left) size = left;
    if (size > 0) memcpy(decoder_space(decoder, size), input, size);
    if (size > 0) decoder_filled(decoder, size);
    if (left == 0) decoder_finish(decoder);
    input += size;
    left -= size;
    do {
      if (list_frames(decoder, list, with_offsets)) (void)fputs("refused", list);
    } while (decoder_has_more(decoder));
  }
  decoder_free(decoder);
  (void)fclose(list);
  return listed;
}

static void assert_same_however_split(const char *input) {
  char *whole = frames_of(input, SIZE_MAX, SIZE_MAX, true);
  for (size_t split = 0; split <= strlen(input); split++) {
    char *parts = frames_of(input, split, split == 0 ? 1 : SIZE_MAX, true);
    if (strcmp(whole, parts) != 0) fail_msg("%s\nsplit at %zu gives %s\nnot %s", input, split, parts, whole);
    free(parts);
  }
  free(whole);
}

static void assert_frames(const char *input, const char *expected) {
  char *frames = frames_of(input, SIZE_MAX, SIZE_MAX, strchr(expected, '@') != NULL);
  assert_string_equal(frames, expected);
  free(frames);
  assert_same_however_split(input);
}

static void cuts_lines_and_tells_where_they_end(void **state) {
  (void)state;
  assert_frames("\xef\xbb\xbf{\"a\":1}\r\n\r\n 2\n{", "1:{\"a\":1}@12|3: 2@17|4:{@18|");
  assert_frames("", "");
}

static void gives_the_elements_of_arrays(void **state) {
  (void)state;
  assert_frames("[1, \"],\\\"\", {\"a\":[2]}, [3]]\n[]\n[4]", "1:1|1:\"],\\\"\"|1:{\"a\":[2]}|1:[3]|3:4|");
  assert_frames("[\n  {\n    \"a\": 1\n  },\n  2\n]\n", "2:{\n    \"a\": 1\n  }|5:2|");
  assert_frames("[{\"a\":1},\n{\"a\":2}]", "1:{\"a\":1}|2:{\"a\":2}|");
}

static void reads_pretty_values_however_they_are_indented(void **state) {
  (void)state;
  assert_frames("{}\n{\n\"a\": [\n{\n}\n]\n}{\n}\n5\n", "1:{}|2:{\n\"a\": [\n{\n}\n]\n}|7:{\n}|9:5|");
  assert_frames("{ \"a\": 1,\n  \"b\": 2 }", "1:{ \"a\": 1,\n  \"b\": 2 }|");
}

static void keeps_a_broken_value_from_its_neighbours(void **state) {
  (void)state;
  assert_frames("{\"a\":\n{\"b\":1}\n{\"c\":1}\n", "1:{\"a\":|2:{\"b\":1}|3:{\"c\":1}|");
  assert_frames("{\n  \"a\": \"open\n{\n  \"b\": 1\n}", "1:{\n  \"a\": \"open|3:{\n  \"b\": 1\n}|");
  assert_frames("{\n  \"a\": 1 },\n  \"b\":\n    {}\n}\n{}", "1:{\n  \"a\": 1 }|2:,\n  \"b\":\n    {}\n}|6:{}|");
  assert_frames("[{\"a\":1,{\"b\":[1},{}]", "1:{\"a\":1,|1:{\"b\":[1}|1:{}|");
  assert_frames("1\n[2,\n3\n", "1:1|2:[2,|3:3|");
}

static void reports_an_array_that_is_cut_short_or_lacks_a_comma(void **state) {
  (void)state;
  assert_frames("[\n{},\n", "2:{}|3:!|");
  assert_frames("[\n{}\n{}\n{}", "2:{}|3:!|3:{}|4:{}|");
}

static void refuses_csv_but_not_a_broken_start(void **state) {
  (void)state;
  assert_frames("a;b\n1;2\n", "refused");
  assert_frames("a,b\nc,d\n{}\n", "1:a,b|2:c,d|3:{}|");
  assert_frames("\"a,b\"\n\"c,d\"\n", "1:\"a,b\"|2:\"c,d\"|");
}

static void refuses_utf_16_that_starts_with_a_newline_once_it_can_tell(void **state) {
  (void)state;
  static const char input[] = {'\n', 0, '{', 0};
  struct decoder *decoder = decoder_new(format_json(), (struct decoder_start){0});
  struct bytes frames = {0};
  for (size_t at = 0; at < sizeof input; at++) {
    *decoder_space(decoder, 1) = input[at];
    decoder_filled(decoder, 1);
    assert_int_equal(decoder_frame(decoder, &frames)->refusal != NULL, at == 3);
  }
  assert_int_equal(frames.size, 0);
  bytes_free(&frames);
  decoder_free(decoder);
}

static void frames_any_bytes_alike_wherever_they_are_split(void **state) {
  (void)state;
  static const char alphabet[] = "{{}}[[]],,::\"\"\\\n\n\n\r  1a";
  unsigned seed = 1;
  for (int round = 0; round < 3000; round++) {
    char input[40] = {0};
    for (size_t at = 0; at + 1 < sizeof input; at++) {
      input[at] = alphabet[rand_r(&seed) % (sizeof alphabet - 1)];
    }
    assert_same_however_split(input);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(cuts_lines_and_tells_where_they_end),
      cmocka_unit_test(gives_the_elements_of_arrays),
      cmocka_unit_test(reads_pretty_values_however_they_are_indented),
      cmocka_unit_test(keeps_a_broken_value_from_its_neighbours),
      cmocka_unit_test(reports_an_array_that_is_cut_short_or_lacks_a_comma),
      cmocka_unit_test(refuses_csv_but_not_a_broken_start),
      cmocka_unit_test(refuses_utf_16_that_starts_with_a_newline_once_it_can_tell),
      cmocka_unit_test(frames_any_bytes_alike_wherever_they_are_split),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
