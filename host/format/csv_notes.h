// Recognises the rows that people and tools put around a table's data: units, totals and footers.
#pragma once

#include "format/csv_cell.h"

// A Markdown fence, the end mark of DOS, or the "(2 rows)" that psql and sqlcmd print.
bool csv_is_footer(struct span row);
// The first filled cell is a word such as "Total", and the others are numbers.
bool csv_is_total(struct span row, struct csv_dialect dialect);
// The line below the header of a Markdown table, such as "|---|--:|".
bool csv_is_markdown_rule(struct span row);
// A word that is far more often the name of a column than a value, such as "email".
bool csv_is_usual_name(struct span cell);
// Every filled cell is in brackets or has no letter or digit, as "[kg]", "$" and "---" are.
bool csv_is_units(struct span row, struct csv_dialect dialect);
