// What rows.c offers the other kernels.
#pragma once
#include <stdbool.h>

#include "simd.h"

// What one row attends to: `length` of the slots of [layers,2,heads,capacity,width].
typedef struct {
    float *store;
    int64_t capacity, length;
    int64_t position;      // of the row itself among those keys
    const int64_t *slots;  // [length], or null for the first ones
} Keys;

typedef struct {
    int64_t rows, heads, width, layer, query_stride, reach;
    const float *query;
    const Keys *keys;   // [rows]
    const float *bias;  // [heads,2 reach+1], by the key's position less the row's; or null
    float scale, *output;
    float *weights;  // [rows,heads,weight_stride], if they are wanted
    int64_t weight_stride;
} Attention;

enum { RELU, GELU, GELU_TANH, SILU, TANH };  // as ACTIVATIONS in library.py

EXPORT void attend(Attention *task);
EXPORT void log_softmax(int64_t rows, int64_t width, float *values);
EXPORT void normalise(int64_t rows, int64_t width, const float *input, const float *weight,
                      const float *bias, float epsilon, float *output);
EXPORT void activate(int64_t kind, int64_t rows, int64_t width, bool is_gated, const float *input,
                     float *output);
