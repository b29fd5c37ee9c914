// What long_sources.c offers transformer.c. Each returns false if it cannot do the work.
#pragma once
#include "causal.h"
#include "product.h"

bool multiply_long(const Layer *layer, int64_t rows, const float *input, float *output);
bool attend_long(Causal *task);  // each row attends to all rows
