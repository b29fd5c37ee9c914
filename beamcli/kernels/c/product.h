// output [rows,columns] = input [rows,depth] x weights [columns,depth]^T + bias
//
// The weights are packed once into panels of columns. Every sum runs in the order of the depth, so
// a row's result does not depend on the other rows or on the threads. Nor, with finite weights,
// does it depend on whether zeros are skipped.
//
// With 8-bit weights, each input row is rounded to 16 bits by a scale of its own, since without VNNI
// 8-bit inputs would be no quicker. With VNNI, blocks.c takes over, unless the layer asks for PAIRS.
#pragma once
#include <stdbool.h>

#include "simd.h"

enum { PANEL = 2 * LANES, CHUNK = 64 };

typedef enum {
    FLOATS,  // [panels,depth,PANEL]
    BFLOAT16,  // [panels,depth,LANES,2]: the top halves of floats whose other halves are all zero
    FLOAT16,  // [panels,depth,PANEL] in float16, which holds every weight exactly
    PAIRS,   // [panels,depth/2,PANEL,2] bytes
    QUADS,   // [panels,depth/4,PANEL,4] bytes, with the depth in whole chunks
    TILES,   // [panels,depth/32,2,16,LANES,2] in bfloat16, for tiles.c
    SPLIT,   // as QUADS, but each input row becomes two: its 8 bits, and 8 more for what those lack
} Format;

#if defined(__F16C__) || defined(__aarch64__)
#define HAS_FLOAT16 1
typedef _Float16 Float16;
#else
#define HAS_FLOAT16 0
typedef int16_t Float16;  // never used
#endif
typedef VECTOR(Float16, LANES) float16s;

#if defined(__AVX512VNNI__)
#define INTEGERS QUADS
#else
#define INTEGERS PAIRS
#endif

// One step of the depth: a float, or two integers.
typedef union { float real; int32_t both; } Word;

typedef struct {
    int64_t columns, depth;
    void *panels;
    float *scales;      // [columns], for 8-bit weights alone
    const float *bias;  // [columns], or null
    Format format;      // with scales, any but PAIRS and SPLIT stands for INTEGERS
} Layer;

typedef struct {
    const Layer *layer;
    int64_t rows;
    const float *input;
    void *packed;       // the input, as the dense or the sparse route lays it out
    float *row_scales;  // [rows]
    float *output;
} Product;

// Half a panel's sums for one row.
typedef union { floats real; ints whole; } Sums;

EXPORT int64_t scratch_floats(const Layer *layer, int64_t rows);
EXPORT void linear(const Layer *layer, int64_t rows, const float *input, float *scratch,
                   float *output);
void pack_quads(const Layer *layer, const float *row, int64_t column, float scale);
void multiply_quads(Product *product);
bool is_sparse(const Product *product);
void multiply_sparse(Product *product);
void pack_tile_column(const Layer *layer, const float *row, int64_t column);
void multiply_tiles(Product *product);

extern bool has_amx;

#if defined(__AVX512VNNI__)
#define TILE_LOAD(tile, from, stride) \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile :: "r"(from), "r"((int64_t)(stride)))
#define TILE_STORE(tile, to) \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" :: "r"(to), "r"(4L * PANEL) : "memory")
#define MULTIPLY(sums, inputs, weights) \
    __asm__ volatile("tdpbf16ps %tmm" #weights ", %tmm" #inputs ", %tmm" #sums)

// All eight get 16 rows of 64 bytes.
INLINE void start_tiles(void) {
    static const struct { uint8_t palette[16]; uint16_t bytes[16]; uint8_t rows[16]; } shapes = {
        {1}, {[0 ... 7] = 64}, {[0 ... 7] = 16}};
    __asm__ volatile("ldtilecfg %0" :: "m"(shapes) : "memory");
}
#endif

INLINE Format format_of(const Layer *layer) {
    return layer->scales && layer->format != PAIRS && layer->format != SPLIT ? INTEGERS : layer->format;
}

// Calls `function` with the layer's format as a constant, so that each gets code of its own.
#define WITH_FORMAT(function, product, ...)                                          \
    if (format_of((product)->layer) == FLOATS) function(product, __VA_ARGS__, FLOATS); \
    else if (format_of((product)->layer) == BFLOAT16) function(product, __VA_ARGS__, BFLOAT16); \
    else if (HAS_FLOAT16 && format_of((product)->layer) == FLOAT16) function(product, __VA_ARGS__, FLOAT16); \
    else function(product, __VA_ARGS__, PAIRS)

INLINE bool has_quads(const Layer *layer) {
    return INTEGERS == QUADS && (format_of(layer) == QUADS || format_of(layer) == SPLIT);
}

INLINE int64_t words_of(const Layer *layer) {
    return layer->scales ? pieces(layer->depth, 2) : layer->depth;
}

INLINE int64_t panel_bytes(const Layer *layer) {
    if (has_quads(layer)) return pieces(layer->depth, CHUNK) * CHUNK * PANEL;
    if (format_of(layer) == TILES) return pieces(layer->depth, 32) * 32 * PANEL * 2;
    return words_of(layer) * PANEL * (format_of(layer) == FLOATS ? 4 : 2);
}

INLINE void measure(const float *row, int64_t depth, float *largest, float *total) {
    floats most = 0, sum = 0;
    for (int64_t at = 0; at < depth; at += LANES) {
        floats sizes = __builtin_elementwise_abs(load(row + at, depth - at, 0));
        most = greater(sizes, most), sum += sizes;
    }
    *largest = max_of(most), *total = sum_of(sum);
}

INLINE float input_scale(const float *row, int64_t depth) {
    float largest, total;
    measure(row, depth, &largest, &total);
    // The second bound keeps any sum with weights of up to 127 within 32 bits.
    float by_largest = largest / 32767, by_total = total / 16e6f;
    return by_largest > by_total ? by_largest : by_total;
}

// The next 2 x LANES values, in steps of `scale`, as pairs of integers.
INLINE ints rounded(const float *from, int64_t count, float scale) {
    float factor = scale ? 1 / scale : 0;
    union { shorts pairs; int16_t each[2 * LANES]; } result;
    UNROLL for (int half = 0; half < 2; half++) {
        // Adding 1.5 x 2^23 leaves the nearest integer in the low bits.
        floats shifted = load(from + half * LANES, count - half * LANES, 0) * factor + 0x1.8p23f;
        UNROLL for (int lane = 0; lane < LANES; lane++)
            result.each[half * LANES + lane] = (int16_t)((ints)shifted)[lane];
    }
    return (ints)result.pairs;
}

// Adds one word's products with step `at` of a panel. `format` is a constant, here and below.
INLINE void add_word(Sums sums[2], Word word, const char *panel, int64_t at, Format format) {
    UNROLL for (int half = 0; half < 2; half++) {
        if (format == BFLOAT16) {
            ints both = ((const ints *)panel)[at];
            sums[half].real += word.real * (floats)(half ? both & -65536 : both << 16);
        } else if (format == FLOAT16) {
            float16s weights = ((const float16s *)panel)[2 * at + half];
            sums[half].real += word.real * __builtin_convertvector(weights, floats);
        } else if (format == PAIRS) {
            shorts weights = __builtin_convertvector(((const bytes *)panel)[2 * at + half], shorts);
            shorts inputs = (shorts)(ints)word.both;
            sums[half].whole = add_pair_products(sums[half].whole, inputs, weights);
        } else {
            sums[half].real += word.real * ((const floats *)panel)[2 * at + half];
        }
    }
}

// Scales the sums of `height` rows and one panel, and writes any that are within the output.
INLINE void write_sums(const Product *product, Sums sums[][2], int64_t top, int64_t left,
                       int height, Format format) {
    const Layer *layer = product->layer;
    int64_t columns = layer->columns;
    float *output = product->output + top * columns;
    UNROLL for (int half = 0; half < 2; half++) {
        int64_t column = left + half * LANES, count = columns - column;
        floats bias = layer->bias ? load(layer->bias + column, count, 0) : 0;
        floats scales = format >= PAIRS ? load(layer->scales + column, count, 0) : 1;
        UNROLL for (int row = 0; row < height; row++) {
            floats sum = sums[row][half].real;
            if (format == PAIRS)
                sum = __builtin_convertvector(sums[row][half].whole, floats) *
                      product->row_scales[top + row];
            store(output + row * columns + column, count, sum * scales + bias);
        }
    }
}
