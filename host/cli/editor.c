// Line editing that also listens to the host and to signals, through libedit's hook for reading a character.
#include <histedit.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/library.h"
#include "base/memory.h"
#include "cli/terminal.h"

enum { HISTORY_SIZE = 1000, FAILED = -1, ENDED = 0, GOT_ONE = 1 };

static const char CLEAR_LINE[] = "\r\033[K";

#define LIBEDIT_FUNCTIONS(EACH)                                                                                        \
  EACH(el_init)                                                                                                        \
  EACH(el_set)                                                                                                         \
  EACH(el_get)                                                                                                         \
  EACH(el_source)                                                                                                      \
  EACH(el_gets)                                                                                                        \
  EACH(el_line)                                                                                                        \
  EACH(el_insertstr)                                                                                                   \
  EACH(el_resize)                                                                                                      \
  EACH(history_init)                                                                                                   \
  EACH(history)

// libedit gives its callbacks no way to these but through its own functions.
static struct { LIBEDIT_FUNCTIONS(LIBRARY_POINTER) } libedit;

struct editor {
  EditLine *line;
  History *history;
  char *history_path;
  struct editor_hooks hooks;
  int host;
  const char *prompt;
  bool is_interrupted;
};

static struct editor *editor_of(EditLine *line) {
  void *editor = NULL;
  libedit.el_get(line, EL_CLIENTDATA, &editor);
  return editor;
}

static const char *give_prompt(EditLine *line) {
  return editor_of(line)->prompt;
}

static void clear_line(void) {
  (void)fputs(CLEAR_LINE, stdout);
  (void)fflush(stdout);
}

static unsigned char complete(EditLine *line, int key) {
  (void)key;
  const LineInfo *info = libedit.el_line(line);
  char *before = memory_copy_text(info->buffer, info->cursor - info->buffer);
  clear_line();
  libedit.el_insertstr(line, editor_of(line)->hooks.complete(before));
  free(before);
  return CC_REDISPLAY;
}

// Gives false if the input is to end.
static bool attend(struct editor *editor, enum terminal_event event) {
  editor->is_interrupted = event == TERMINAL_INTERRUPT;
  if (event == TERMINAL_INTERRUPT || event == TERMINAL_END) return false;
  clear_line();
  if (event == TERMINAL_HOST && !editor->hooks.hear()) return false;
  if (event == TERMINAL_RESIZE) {
    // After Ctrl-Z the shell has set its own modes.
    libedit.el_set(editor->line, EL_PREP_TERM, 0);
    libedit.el_set(editor->line, EL_PREP_TERM, 1);
    libedit.el_resize(editor->line);
  }
  libedit.el_set(editor->line, EL_REFRESH);
  return true;
}

static int read_character(EditLine *line, wchar_t *character) {
  struct editor *editor = editor_of(line);
  for (mbstate_t state = {0};;) {
    enum terminal_event event = terminal_wait(editor->host, true, INFINITY);
    if (event != TERMINAL_KEYS && !attend(editor, event)) return FAILED;
    if (event != TERMINAL_KEYS) continue;
    char byte = 0;
    if (terminal_read(STDIN_FILENO, &byte, 1) == 0) return ENDED;
    size_t size = mbrtowc(character, &byte, 1, &state);
    if (size <= 1) return GOT_ONE;
    if (size == (size_t)-1) state = (mbstate_t){0};
  }
}

struct editor *editor_new(int host, const char *history, const struct editor_hooks *hooks) {
  static struct library library = {
      .file = "libedit.so.2", .package = "libedit2", .names = LIBEDIT_FUNCTIONS(LIBRARY_NAME), .pointers = &libedit};
  if (library_load(&library)) return NULL;
  (void)setlocale(LC_CTYPE, "C.UTF-8");
  struct editor *editor = memory_new(sizeof *editor);
  HistEvent event;
  editor->host = host;
  editor->hooks = *hooks;
  editor->history = libedit.history_init();
  editor->history_path = history ? memory_copy_string(history) : NULL;
  libedit.history(editor->history, &event, H_SETSIZE, HISTORY_SIZE);
  libedit.history(editor->history, &event, H_SETUNIQUE, 1);
  if (history) libedit.history(editor->history, &event, H_LOAD, history);

  EditLine *line = editor->line = libedit.el_init("eddy", stdin, stdout, stderr);
  libedit.el_set(line, EL_CLIENTDATA, editor);
  libedit.el_set(line, EL_EDITOR, "emacs");
  libedit.el_set(line, EL_PROMPT, give_prompt);
  libedit.el_set(line, EL_GETCFN, read_character);
  libedit.el_set(line, EL_HIST, libedit.history, editor->history);
  libedit.el_set(line, EL_ADDFN, "complete", "complete a name", complete);
  libedit.el_set(line, EL_BIND, "^I", "complete", NULL);
  libedit.el_set(line, EL_BIND, "^R", "em-inc-search-prev", NULL);
  libedit.el_set(line, EL_BIND, "^W", "ed-delete-prev-word", NULL);
  libedit.el_set(line, EL_BIND, "\\e[3~", "ed-delete-next-char", NULL);
  libedit.el_source(line, NULL);
  return editor;
}

const char *editor_read(struct editor *editor, const char *prompt) {
  int size = 0;
  editor->prompt = prompt;
  editor->is_interrupted = false;
  // libedit would show the prompt first, and keys typed at once would be echoed twice or, like Ctrl-D, be lost.
  libedit.el_set(editor->line, EL_PREP_TERM, 1);
  const char *text = libedit.el_gets(editor->line, &size);
  return editor->is_interrupted ? "" : text;
}

void editor_remember(struct editor *editor, const char *entry) {
  HistEvent event;
  libedit.history(editor->history, &event, H_ENTER, entry);
  if (editor->history_path) libedit.history(editor->history, &event, H_SAVE, editor->history_path);
}
