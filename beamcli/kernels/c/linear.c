// output [rows,columns] = input [rows,depth] x weights [columns,depth]^T + bias
//
// The weights are packed once into panels of columns, and the input for each product into tiles
// of rows. The sums of one tile and one panel fill the registers. Every sum runs in the order of
// the depth, so a row's result does not depend on the other rows or on the threads.
//
// With 8-bit weights, each input row is rounded to 16 bits by a scale of its own. That keeps the
// outliers which 8-bit inputs lose, and AVX2 multiplies both widths at the same rate.
#include <math.h>
#include <stdbool.h>

#include "simd.h"

enum { PANEL = 2 * LANES, TILE = REGISTERS == 32 ? 12 : 6 };
enum { BLOCK_BYTES = 1 << 20 };  // of tiles that meet each panel in turn; they stay in the cache

// One step of the depth: a float, or two integers.
typedef union { float real; int16_t pair[2]; int32_t both; } Word;

typedef struct {
    int64_t columns, depth;
    void *panels;       // [panels,depth,PANEL] floats, or [panels,depth/2,PANEL,2] bytes
    float *scales;      // [columns], for 8-bit weights alone
    const float *bias;  // [columns], or null
} Layer;

typedef struct {
    const Layer *layer;
    int64_t rows;
    const float *input;
    Word *tiles;        // [tiles,words,TILE]
    float *row_scales;  // [rows]
    float *output;
} Product;

INLINE int64_t words_of(const Layer *layer) {
    return layer->scales ? pieces(layer->depth, 2) : layer->depth;
}

INLINE int64_t panel_bytes(const Layer *layer) {
    return words_of(layer) * PANEL * (layer->scales ? 2 : 4);
}

INLINE void measure(const float *row, int64_t depth, float *largest, float *total) {
    floats most = 0, sum = 0;
    for (int64_t at = 0; at < depth; at += LANES) {
        floats sizes = __builtin_elementwise_abs(load(row + at, depth - at, 0));
        most = greater(sizes, most), sum += sizes;
    }
    *largest = max_of(most), *total = sum_of(sum);
}

// The next 2 x LANES values, as pairs of integers.
INLINE ints rounded(const float *from, int64_t count, float factor) {
    union { shorts pairs; int16_t each[2 * LANES]; } result;
    UNROLL for (int half = 0; half < 2; half++) {
        // Adding 1.5 x 2^23 leaves the nearest integer in the low bits.
        floats shifted = load(from + half * LANES, count - half * LANES, 0) * factor + 0x1.8p23f;
        UNROLL for (int lane = 0; lane < LANES; lane++)
            result.each[half * LANES + lane] = (int16_t)((ints)shifted)[lane];
    }
    return (ints)result.pairs;
}

static void pack_panels(int64_t begin, int64_t end, void *task) {
    const Product *product = task;
    const Layer *layer = product->layer;
    int64_t depth = layer->depth, words = words_of(layer);
    for (int64_t column = begin * PANEL; column < end * PANEL; column++) {
        // The last panel is filled up with copies of the last column.
        const float *row = product->input + least(column, layer->columns - 1) * depth;
        int64_t first = column / PANEL * words * PANEL + column % PANEL;
        if (!layer->scales) {
            for (int64_t at = 0; at < depth; at++)
                ((float *)layer->panels)[first + at * PANEL] = row[at];
            continue;
        }
        float largest, total;
        measure(row, depth, &largest, &total);
        float scale = largest / 127;
        if (column < layer->columns) layer->scales[column] = scale + 0 * total;  // keeps a NaN
        for (int64_t at = 0; at < words; at += LANES) {
            shorts pairs = (shorts)rounded(row + 2 * at, depth - 2 * at, scale ? 1 / scale : 0);
            int8_t *to = (int8_t *)layer->panels + 2 * (first + at * PANEL);
            for (int lane = 0; lane < least(LANES, words - at); lane++, to += 2 * PANEL)
                to[0] = pairs[2 * lane], to[1] = pairs[2 * lane + 1];
        }
    }
}

static void pack_tiles(int64_t begin, int64_t end, void *task) {
    const Product *product = task;
    int64_t depth = product->layer->depth, words = words_of(product->layer);
    for (int64_t index = begin * TILE; index < least(end * TILE, product->rows); index++) {
        const float *row = product->input + index * depth;
        Word *to = product->tiles + index / TILE * words * TILE + index % TILE;
        if (!product->layer->scales) {
            for (int64_t at = 0; at < depth; at++) to[at * TILE].real = row[at];
            continue;
        }
        float largest, total;
        measure(row, depth, &largest, &total);
        // The second bound keeps any sum with weights of up to 127 within 32 bits.
        float by_largest = largest / 32767, by_total = total / 16e6f;
        float scale = by_largest > by_total ? by_largest : by_total;
        product->row_scales[index] = scale;
        for (int64_t at = 0; at < words; at += LANES) {
            ints pairs = rounded(row + 2 * at, depth - 2 * at, scale ? 1 / scale : 0);
            if (words - at >= LANES)
                UNROLL for (int lane = 0; lane < LANES; lane++)
                    to[(at + lane) * TILE].both = pairs[lane];
            else
                for (int lane = 0; lane < words - at; lane++)
                    to[(at + lane) * TILE].both = pairs[lane];
        }
    }
}

// `height` and `integers` are constants wherever this is inlined.
INLINE void multiply_tile(const Product *product, int64_t top, int64_t left, int height,
                          bool integers, const char *ahead, int64_t ahead_step) {
    const Layer *layer = product->layer;
    int64_t words = words_of(layer), columns = layer->columns;
    const Word *tile = product->tiles + top * words;
    const char *panel = (const char *)layer->panels + left / PANEL * panel_bytes(layer);
    float *output = product->output + top * columns + left;

    floats sums[TILE][2];
    ints counts[TILE][2];
    UNROLL for (int row = 0; row < height; row++) {
        sums[row][0] = sums[row][1] = 0, counts[row][0] = counts[row][1] = 0;
        UNROLL for (int column = 0; column < PANEL; column += 16)
            __builtin_prefetch(output + row * columns + column, 1, 2);
    }
    _Pragma("clang loop unroll_count(2)")
    for (int64_t at = 0; at < words; at++, tile += TILE, ahead += ahead_step) {
        __builtin_prefetch(ahead, 0, 2);
        if (integers) {
            const bytes *weights = (const bytes *)panel + 2 * at;
            shorts low = __builtin_convertvector(weights[0], shorts);
            shorts high = __builtin_convertvector(weights[1], shorts);
            UNROLL for (int row = 0; row < height; row++) {
                shorts pair = (shorts)(ints)tile[row].both;
                counts[row][0] = add_pair_products(counts[row][0], pair, low);
                counts[row][1] = add_pair_products(counts[row][1], pair, high);
            }
        } else {
            const floats *weights = (const floats *)panel + 2 * at;
            UNROLL for (int row = 0; row < height; row++) {
                sums[row][0] += tile[row].real * weights[0];
                sums[row][1] += tile[row].real * weights[1];
            }
        }
    }
    UNROLL for (int half = 0; half < 2; half++) {
        int64_t column = left + half * LANES, count = columns - column;
        floats bias = layer->bias ? load(layer->bias + column, count, 0) : 0;
        floats scales = integers ? load(layer->scales + column, count, 0) : 1;
        UNROLL for (int row = 0; row < height; row++) {
            floats sum = sums[row][half];
            if (integers)
                sum = __builtin_convertvector(counts[row][half], floats) *
                      product->row_scales[top + row];
            store(output + row * columns + half * LANES, count, sum * scales + bias);
        }
    }
}

INLINE void multiply_panels(const Product *product, int64_t begin, int64_t end, bool integers) {
    const Layer *layer = product->layer;
    int64_t words = words_of(layer), size = panel_bytes(layer);
    int64_t blocks = pieces(product->rows * words * sizeof(Word), BLOCK_BYTES);
    int64_t block_tiles = pieces(pieces(product->rows, TILE), blocks);
    // While the tiles meet one panel, each fetches its share of the next from memory.
    int64_t ahead_step = pieces(size / words, block_tiles);
    for (int64_t first = 0; first < product->rows; first += block_tiles * TILE) {
        int64_t last = least(first + block_tiles * TILE, product->rows);
        for (int64_t panel = begin; panel < end; panel++) {
            const char *ahead = (const char *)layer->panels + (panel + 1) * size;
            for (int64_t top = first; top < last; top += TILE, ahead += words * ahead_step) {
                UNROLL for (int height = TILE; height > 0; height--)
                    if (height == least(TILE, last - top))
                        multiply_tile(product, top, panel * PANEL, height, integers, ahead,
                                      ahead_step);
            }
        }
    }
}

static void multiply_floats(int64_t begin, int64_t end, void *task) {
    multiply_panels(task, begin, end, false);
}

static void multiply_integers(int64_t begin, int64_t end, void *task) {
    multiply_panels(task, begin, end, true);
}

EXPORT int64_t packed_bytes(const Layer *layer) {
    return pieces(layer->columns, PANEL) * panel_bytes(layer);
}

EXPORT void pack(const Layer *layer, const float *weights) {
    Product product = {.layer = layer, .input = weights};
    share_out(pieces(layer->columns, PANEL), PANEL * layer->depth, pack_panels, &product);
}

// `scratch` holds (rows + 12) x (depth + 1) floats.
EXPORT void linear(const Layer *layer, int64_t rows, const float *input, float *scratch,
                   float *output) {
    Product product = {layer, rows, input, (Word *)(scratch + rows), scratch, output};
    if (rows == 0) return;
    share_out(pieces(rows, TILE), TILE * layer->depth, pack_tiles, &product);
    Work multiply = layer->scales ? multiply_integers : multiply_floats;
    share_out(pieces(layer->columns, PANEL), rows * PANEL * layer->depth, multiply, &product);
}
