// How a string reads as a number. Patterns and keys in Lua ask here, so that they agree with those in C.
enum numeral_kind {
  NUMERAL_NONE,
  // Exactly the digits of a 64-bit integer, such as "42" or "-7". The string and the integer are equal.
  NUMERAL_INTEGER,
  // Any other JSON number, such as "1.10" or "12e3". It is ordered as a number, and equals only the same string.
  NUMERAL_OTHER,
};

// Unless it is NUMERAL_NONE, `nearest` is set to the nearest double.
enum numeral_kind scalar_numeral_kind(const char *text, size_t size, double *nearest);
