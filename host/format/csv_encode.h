// Writes results as rows of CSV. These are the `resume_encoding` and the `encode` of that format.
#pragma once

#include "format/encoder.h"

bool csv_resume_encoding(struct encoder *encoder, struct span header);
bool csv_encode(struct encoder *encoder, struct span json);
