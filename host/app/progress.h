// The progress line of a long run on a terminal, and the summary that takes its place. Any thread may call.
#pragma once

#include "app/app.h"

struct progress_line;

struct progress_line *progress_line_new(struct app *app);
// Shows nothing before the first event, or after progress_line_finish.
void progress_line_draw(struct progress_line *progress_line);
void progress_line_finish(struct progress_line *progress_line, bool summarize);
