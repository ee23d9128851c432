// What can be typed: the commands and their flags, from which both the parser and the help are made.
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct flag_spec {
  const char *name;
  const char *value; // how the help names it, "N" for a count, or the choices between bars; NULL for a switch
  const char *help;
  bool repeats;
};

struct command_spec {
  const char *name;
  const char *subject;   // the one word that it needs, or the choices between bars; or NULL
  const char *arguments; // how the help names what follows `--`; NULL if it takes none
  const char *help;
  const struct flag_spec *flags; // ends with one that has no name; NULL hands every word on as an argument
  bool virtual_clock;
  const char *object; // a second word that it may take, or NULL
};

// Ends with one that has no name.
extern const struct command_spec commands[];

// The dashes before a flag: one for a single letter, else two.
const char *flag_dashes(const struct flag_spec *flag);

void commands_print_help(void);
void commands_print_help_of(const struct command_spec *command);
