#include "cli/commands.h"

#include <stdio.h>

enum { HELP_COLUMN = 28 };

static const char data_help[] = "the folder for queues, offsets and state (default: ./eddy-data)";

static const struct flag_spec app_flags[] = {
    {"from", "ADDRESS", "where events come from; repeat it to merge (default: standard input)", true},
    {"to", "ADDRESS", "where results go (default: standard output)", false},
    {"failed", "ADDRESS", "where failed events go (default: they are logged, and the status is 1)", false},
    {"threads", "N", "threads of the pool and sticky schedulers (default: the cores available)", false},
    {"data", "DIR", data_help, false},
    {"watch", NULL, "reload when the app or one of its modules changes", false},
    {"serve", "CHANNELS=HOST:PORT", "offer these channels to other processes; set EDDY_TOKEN to go beyond loopback",
     true},
    {"connect", "CHANNELS=URL", "use these channels of the process that serves them", true},
    {"cluster", "NATS_URL", "share the work with the other processes that run this app on these NATS servers", false},
    {"allow-origin", "ORIGIN", "let web pages of this origin use sources, sockets, feeds and channels", true},
    {"clock", "real|virtual", "virtual time starts at 0 and jumps to the next timer", false},
    {"time-limit", "DURATION", "how long a handler may compute without waiting, or off (default: 5s)", false},
    {"memory-limit", "SIZE", "of Lua data, such as 512MB (default: half of what the process may use)", false},
    {"trace", "NAME", "print what `eddy trace NAME` would to standard error, from the first event on", true},
    {"metrics", "HOST:PORT", "serve /metrics for Prometheus, and /healthz", false},
    {"log", "text|json", "the format of the log on standard error", false},
    {"log-level", "debug|info|warn|error", "the least level that is logged (default: info)", false},
    {0},
};

static const struct flag_spec queue_flags[] = {
    {"data", "DIR", data_help, false},
    {"json", NULL, "answer in JSON lines", false},
    {"limit", "COUNT", "peek: how many messages to show (default: 100)", false},
    {"from", "QUEUE", "retry: where the failures are (default: NAME-poison)", false},
    {"id", "ID", "retry: only the failure with this id", false},
    {"again", NULL, "retry: a parked instance that raised by itself makes its last call again", false},
    {0},
};

static const char pid_help[] = "the host to talk to, if several are running";

static const struct flag_spec host_flags[] = {{"pid", "PID", pid_help, false}, {0}};

static const struct flag_spec repl_flags[] = {
    {"e", "CODE", "evaluate this, print its values and leave", false},
    {"cell", "NUMBER", "the cell to evaluate in (default: 0, the main one)", false},
    {"new", NULL, "start an empty host even if one is running", false},
    {"pid", "PID", pid_help, false},
    {0},
};

static const struct flag_spec ps_flags[] = {
    {"limit", "COUNT", "how many of a parent's children to show for each behaviour (default: 10)", false},
    {"json", NULL, "answer in JSON", false},
    {"pid", "PID", pid_help, false},
    {0},
};

static const struct flag_spec top_flags[] = {
    {"interval", "DURATION", "the time between two samples (default: 1s)", false},
    {"pid", "PID", pid_help, false},
    {0},
};

static const struct flag_spec report_flags[] = {
    {"json", NULL, "answer in JSON", false},
    {"pid", "PID", pid_help, false},
    {0},
};

static const struct flag_spec instances_flags[] = {
    {"limit", "COUNT", "how many to show (default: 100, and with --json all)", false},
    {"state", "waiting|calling|parked", "only those in this state", false},
    {"json", NULL, "answer in JSON lines", false},
    {"pid", "PID", pid_help, false},
    {0},
};

static const struct flag_spec resume_flags[] = {
    {"again", NULL, "an instance that raised by itself makes its last call again", false},
    {"json", NULL, "answer in JSON", false},
    {"pid", "PID", pid_help, false},
    {0},
};

static const struct flag_spec migrate_flags[] = {
    {"check", NULL, "only say what would happen", false},
    {"json", NULL, "answer in JSON", false},
    {"pid", "PID", pid_help, false},
    {0},
};

static const struct flag_spec stop_flags[] = {
    {"now", NULL, "skip the drain", false},
    {"pid", "PID", pid_help, false},
    {0},
};

static const struct flag_spec ui_flags[] = {
    {"port", "PORT", "the port on 127.0.0.1 to serve the page at (default: any that is free)", false},
    {"pid", "PID", pid_help, false},
    {0},
};

static const struct flag_spec no_flags[] = {{0}};

const struct command_spec commands[] = {
    {"run", "APP.lua", "ARG...", "run an app until nothing can happen any more", app_flags, false, NULL},
    {"check", "APP.lua", "ARG...", "load and validate an app; start nothing", app_flags, false, NULL},
    {"test", NULL, "BUSTED_ARG...", "run busted specs inside the host, on the virtual clock", NULL, true, NULL},
    {"new", "DIR", NULL, "make a small app with a spec", no_flags, false, NULL},
    {"queue", "push|stats|peek|retry|purge", NULL,
     "push JSON lines from standard input; count, show or remove messages; or retry the failed ones", queue_flags,
     false, "NAME"},
    {"ui", NULL, NULL, "serve a page that shows the running host, and print its address", ui_flags, false, NULL},
    {"repl", NULL, NULL, "evaluate Lua in the running host, or in an empty one", repl_flags, false, NULL},
    {"ps", NULL, NULL, "list the running host's loops, rules and actors", ps_flags, false, NULL},
    {"top", NULL, NULL, "watch its rates, queues, latency, memory and busiest actors", top_flags, false, NULL},
    {"stats", NULL, NULL, "print its counts and metrics", report_flags, false, NULL},
    {"trace", "NAME", NULL, "follow a loop, rule, behaviour, channel or /actor/path", report_flags, false, NULL},
    {"instances", "RULE", NULL, "list a rule's live instances, or those of one key", instances_flags, false, "[KEY]"},
    {"cancel", "RULE", NULL, "end a key's instances, which then undo their steps", report_flags, false, "KEY"},
    {"resume", "RULE", NULL, "have parked instances go on from the call that failed", resume_flags, false, "[KEY]"},
    {"migrate", "RULE", NULL, "move instances from earlier code to the present code", migrate_flags, false, NULL},
    {"reload", NULL, NULL, "have it load the app's code anew", host_flags, false, NULL},
    {"stop", NULL, NULL, "have it drain and end, and wait until it has", stop_flags, false, NULL},
    {0},
};

static const char *const stock_scripts[][2] = {
    {":where CONDITION...", "keep the events that match, such as type=login 'amount>500'"},
    {":pick FIELD...", "keep only these fields"},
    {":dedupe [FIELD [WINDOW]]", "drop repeats"},
    {":throttle COUNT [PERIOD]", "slow events down to a rate"},
    {":batch SIZE [WAIT]", "gather events into arrays"},
    {":count [FIELD [PERIOD]]", "count events, in all or by a field's value"},
    {":window SIZE TIME ARG...", "count in tumbling windows, and add up, as in 1m ts country sum:amount"},
};

const char *flag_dashes(const struct flag_spec *flag) {
  return flag->name[1] ? "--" : "-";
}

static int print_words(const struct command_spec *command) {
  int used = printf("%s", command->name);
  if (command->subject) used += printf(" %s", command->subject);
  if (command->object) used += printf(" %s", command->object);
  return used;
}

static void print_row(int used, const char *help) {
  if (used >= HELP_COLUMN - 1) {
    putchar('\n');
    used = 0;
  }
  printf("%*s%s\n", HELP_COLUMN - used, "", help);
}

void commands_print_help(void) {
  puts("eddy runs Lua handlers over streams of JSON events.\n\nUsage: eddy COMMAND [OPTION]...\n\nCommands:");
  for (const struct command_spec *command = commands; command->name; command++) {
    int indent = printf("  ");
    print_row(indent + print_words(command), command->help);
  }
  puts("\nStock scripts:");
  for (size_t index = 0; index < sizeof stock_scripts / sizeof *stock_scripts; index++) {
    print_row(printf("  %s", stock_scripts[index][0]), stock_scripts[index][1]);
  }
  puts("\nRun one as `eddy run :NAME -- ARG...`. `eddy COMMAND --help` lists a command's options.\n"
       "Exit status: 0 done; 1 main raised or an event failed; 2 bad usage, or the app did not load.");
}

void commands_print_help_of(const struct command_spec *command) {
  printf("Usage: eddy ");
  print_words(command);
  if (!command->flags) {
    printf(" [%s]\n\n%s\n\n", command->arguments, command->help);
    puts("The arguments are files or folders (default: spec), and options such as --filter PATTERN.\n"
         "`busted --help` lists them all.");
    return;
  }
  printf(" [OPTION]...");
  if (command->arguments) printf(" [-- %s]", command->arguments);
  printf("\n\n%s\n\nOptions:\n", command->help);
  for (const struct flag_spec *flag = command->flags; flag->name; flag++) {
    print_row(printf("  %s%s %s", flag_dashes(flag), flag->name, flag->value ? flag->value : ""), flag->help);
  }
  print_row(printf("  -h, --help"), "show this");
}
