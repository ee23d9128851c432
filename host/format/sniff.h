// Recognises input that is no stream of events at all, so that it gets one message and not an error a line.
#pragma once

#include "value/packed.h"

enum sniff { SNIFF_FINE, SNIFF_REFUSED, SNIFF_UNSURE };

// `start` is the input's first bytes. With SNIFF_REFUSED, `cause` completes "the input ...". Neither is ever
// SNIFF_UNSURE once `is_final`.
enum sniff sniff_encoding(struct span start, bool is_final, const char **cause);
enum sniff sniff_csv(struct span start, bool is_final, const char **cause);

static inline bool is_json_space(char byte) {
  return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

static inline struct span without_margins(struct span text) {
  while (text.size > 0 && is_json_space(text.data[text.size - 1])) {
    text.size--;
  }
  while (text.size > 0 && is_json_space(*text.data)) {
    text = (struct span){text.data + 1, text.size - 1};
  }
  return text;
}
