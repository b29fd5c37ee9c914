// What causal.c offers language_model.c, and transformer.c for its long sources.
#pragma once
#include <stdbool.h>

#include "simd.h"

enum { BLOCK = 32 };  // as KEY_BLOCK in models/prompt_layout.py

typedef struct { int64_t shared, start, count, written; } Span;

// The arguments of `attend_causal` in kernels/plain.py, with their sizes.
typedef struct {
    int64_t rows, heads, groups, width, prompt_capacity, output_capacity, length, window;
    const float *query;
    int64_t query_stride;
    const float *prompts, *outputs;
    const Span *spans;
    const int64_t *slots;
    float scale, cap, *output;
    int64_t longest;  // of the rows' keys, and room for a block that reaches past them
    bool failed;
    float *weights;  // [rows,heads,weight_stride] on the shared keys, if they are wanted
    int64_t weight_stride;
} Causal;

EXPORT void attend_causal(Causal *task);
