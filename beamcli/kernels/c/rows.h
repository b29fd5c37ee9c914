// What rows.c offers the other kernels.
#pragma once
#include <stdbool.h>

#include "simd.h"

// The arguments of `attend` in kernels/plain.py, with their sizes and strides.
typedef struct {
    int64_t rows, heads, width, capacity, queries, length;
    const float *query;
    int64_t query_stride;
    const float *keys_values, *bias;
    int64_t bias_strides[4];
    const int64_t *places, *slots;
    float scale, *output;
} Attention;

enum { RELU, GELU, GELU_TANH, SILU, TANH };  // as ACTIVATIONS in cpu.py

EXPORT void attend(Attention *task);
EXPORT void log_softmax(int64_t rows, int64_t width, float *values);
EXPORT void normalise(int64_t rows, int64_t width, const float *input, const float *weight,
                      const float *bias, float epsilon, float *output);
EXPORT void activate(int64_t kind, int64_t rows, int64_t width, bool is_gated, const float *input,
                     float *output);
