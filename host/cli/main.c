// Reads the command line and hands it to the app.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "app/run.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/spelling.h"
#include "cli/commands.h"

enum { MOST_NAMES = 64, LARGEST_COUNT = 1024 };

static _Noreturn __attribute__((format(printf, 2, 3))) void refuse(const char *command, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)fputs("eddy: ", stderr);
  (void)vfprintf(stderr, format, arguments);
  va_end(arguments);
  (void)fprintf(stderr, "\nSee `eddy %s%s--help`.\n", command, *command ? " " : "");
  exit(EXIT_USAGE);
}

static bool asks_for_help(const char *word) {
  return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static const struct command_spec *find_command(const char *word) {
  const char *names[MOST_NAMES];
  int count = 0;
  for (const struct command_spec *command = commands; command->name; command++) {
    if (strcmp(command->name, word) == 0) return command;
    names[count++] = command->name;
  }
  if (strstr(word, ".lua")) refuse("", "unknown command %s; did you mean `eddy run %s`?", word, word);
  const char *nearest = spelling_nearest(word, names, count);
  if (nearest) refuse("", "unknown command %s; did you mean %s?", word, nearest);
  refuse("", "unknown command %s", word);
}

static const struct flag_spec *find_flag(const struct command_spec *command, const char *word) {
  const char *name = word + strspn(word, "-");
  const char *names[MOST_NAMES];
  int count = 0;
  for (const struct flag_spec *flag = command->flags; flag->name; flag++) {
    if (strcmp(flag->name, name) == 0) return flag;
    names[count++] = flag->name;
  }
  const char *nearest = spelling_nearest(name, names, count);
  if (nearest) refuse(command->name, "unknown option %s; did you mean --%s?", word, nearest);
  refuse(command->name, "unknown option %s", word);
}

// Which of the choices between bars `value` is, or -1.
static int choice_index(const char *choices, const char *value) {
  for (int index = 0;; index++) {
    size_t size = strcspn(choices, "|");
    if (strlen(value) == size && strncmp(choices, value, size) == 0) return index;
    if (choices[size] == '\0') return -1;
    choices += size + 1;
  }
}

static bool is_count(const char *text) {
  long count = strtol(text, NULL, 10);
  return text[strspn(text, "0123456789")] == '\0' && count >= 1 && count <= LARGEST_COUNT;
}

// Reads `--name`, `--name value` or `--name=value`, and returns the words after it.
static char **take_flag(const struct command_spec *command, struct invocation *invocation, char **words) {
  char *rest = *words++;
  const struct flag_spec *flag = find_flag(command, strsep(&rest, "="));
  const char *value = rest;
  if (!flag->value && value) refuse(command->name, "--%s takes no value", flag->name);
  if (flag->value && !value && *words && strncmp(*words, "--", 2) != 0) value = *words++;
  if (flag->value && (!value || !*value))
    refuse(command->name, "%s%s needs a value: %s", flag_dashes(flag), flag->name, flag->value);
  if (flag->value && strchr(flag->value, '|') && choice_index(flag->value, value) < 0) {
    refuse(command->name, "--%s must be %s, not %s", flag->name, flag->value, value);
  }
  if (flag->value && strcmp(flag->value, "N") == 0 && !is_count(value)) {
    refuse(command->name, "--%s must be a whole number from 1 to %d, not %s", flag->name, LARGEST_COUNT, value);
  }
  if (!flag->repeats && invocation_value(invocation, flag->name, NULL))
    refuse(command->name, "%s%s is given twice", flag_dashes(flag), flag->name);
  invocation->flags[invocation->flag_count++] = (struct flag){flag->name, value ? value : ""};
  return words;
}

// Returns the words that are left as arguments.
static char **take_options(const struct command_spec *command, struct invocation *invocation, char **words) {
  while (*words && strcmp(*words, "--") != 0) {
    if (asks_for_help(*words)) {
      commands_print_help_of(command);
      exit(EXIT_DONE);
    }
    if ((*words)[0] == '-' && (*words)[1] != '\0') {
      words = take_flag(command, invocation, words);
    } else if (command->subject && !invocation->subject) {
      if (strchr(command->subject, '|') && choice_index(command->subject, *words) < 0) {
        refuse(command->name, "%s needs %s, not %s", command->name, command->subject, *words);
      }
      invocation->subject = *words++;
    } else if (command->object && !invocation->object) {
      invocation->object = *words++;
    } else if (!command->arguments) {
      refuse(command->name, "unexpected word %s", *words);
    } else {
      refuse(command->name, "unexpected word %s; input is named with --from, and arguments follow --", *words);
    }
  }
  if (command->subject && !invocation->subject) refuse(command->name, "%s needs %s", command->name, command->subject);
  if (*words) words++;
  // A key may begin with a dash.
  if (command->object && !invocation->object && *words) invocation->object = *words++;
  if (!command->arguments && command->object && *words) refuse(command->name, "unexpected word %s", *words);
  return words;
}

int main(int argc, char **argv) {
  if (argc < 2) refuse("", "no command given");
  if (asks_for_help(argv[1]) || strcmp(argv[1], "help") == 0) {
    commands_print_help();
    return EXIT_DONE;
  }
  if (strcmp(argv[1], "--version") == 0) {
    puts("eddy 0.2.0");
    return EXIT_DONE;
  }
  const struct command_spec *command = find_command(argv[1]);
  if (!command->flags && argv[2] && asks_for_help(argv[2])) {
    commands_print_help_of(command);
    return EXIT_DONE;
  }
  struct invocation invocation = {.command = command->name, .flags = memory_new((size_t)argc * sizeof(struct flag))};
  invocation.arguments = command->flags ? take_options(command, &invocation, argv + 2) : argv + 2;
  invocation.argument_count = (int)(argv + argc - invocation.arguments);

  log_configure(
      strcmp(invocation_value(&invocation, "log", ""), "json") == 0 ? LOG_JSON : LOG_TEXT,
      (enum log_level)choice_index("debug|info|warn|error", invocation_value(&invocation, "log-level", "info")));
  // A spec must not consume the messages of the app that it tests.
  app_run(&invocation, strcmp(command->name, "test") == 0 ? NULL : invocation_value(&invocation, "data", "eddy-data"),
          command->virtual_clock || strcmp(invocation_value(&invocation, "clock", ""), "virtual") == 0);
}
