// Looks at the start of a stream. One that is not in its format at all gets one message, and not an error a line.
#pragma once

#include "format/framer.h"

// What is settled so far.
struct sniffing {
  bool is_text;
  bool has_newline; // the framer knows what ends a line
  bool is_in_format;
};

// Whether framing may begin. If not, either more text is needed or the framer has a refusal, which may be in `message`.
bool sniff(struct sniffing *sniffing, struct framer *framer, char message[FORMAT_FAULT_BYTES]);
