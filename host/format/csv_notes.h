// Recognises the rows that people and tools put around a table's data: units, totals and footers.
#pragma once

#include "format/csv_cell.h"

// A Markdown fence, the end mark of DOS, or the "(2 rows)" that psql and sqlcmd print.
bool csv_is_footer(struct span row);
// The first filled cell is a word such as "Total", and the others are numbers.
bool csv_is_total(struct span row, struct csv_dialect dialect);
// Every filled cell is in brackets or has no letter or digit, as "[kg]", "$" and "---" are.
bool csv_is_units(struct span row, struct csv_dialect dialect);
