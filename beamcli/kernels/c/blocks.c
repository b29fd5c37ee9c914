// The int8 product where VNNI multiplies bytes at twice the rate of 16-bit integers.
//
// Each block of an input row is rounded to 8 bits by a scale of its own, so an outlier blurs only
// its neighbours. A block's sum is an exact integer, and the blocks are added in order. So AMX,
// which takes over for many rows, gives the same bits.
#include <string.h>

#include "product.h"

bool has_amx;

EXPORT void use_amx(bool is_allowed) { has_amx = is_allowed; }

#if defined(__AVX512VNNI__)
// An AMX tile has GROUP rows of CHUNK bytes.
enum { BLOCK = 2 * CHUNK, GROUP = 16, HEIGHT = 6, LEAST_FOR_AMX = 4, CACHED_BYTES = 1 << 19 };

// The weights are stored plus 128, since VNNI wants one side unsigned. `excess` takes that out.
typedef struct { float scale; int32_t excess; } Block;

INLINE int64_t chunks_of(const Layer *layer) { return pieces(layer->depth, CHUNK); }
INLINE int64_t blocks_of(const Layer *layer) { return pieces(layer->depth, BLOCK); }

// The packed rows for each row of the input. `product->rows` counts the packed ones.
INLINE int64_t parts_of(const Product *product) { return product->layer->format == SPLIT ? 2 : 1; }

// The packed input is [groups,chunks,GROUP,CHUNK] bytes, and then [rows,blocks] of Block.
INLINE int8_t *row_bytes(const Product *product, int64_t row) {
    int8_t *aligned = (int8_t *)(((uintptr_t)product->packed + 63) & -64);
    return aligned + (row / GROUP * chunks_of(product->layer) * GROUP + row % GROUP) * CHUNK;
}

INLINE Block *row_blocks(const Product *product, int64_t row) {
    Block *first = (Block *)row_bytes(product, pieces(product->rows, GROUP) * GROUP);
    return first + row * blocks_of(product->layer);
}

INLINE ints nearest(const float *from, int64_t count, float scale) {
    return (ints)_mm512_cvtps_epi32(load(from, count, 0) * (scale ? 1 / scale : 0));
}

void pack_quads(const Layer *layer, const float *row, int64_t column, float scale) {
    int32_t *to = (int32_t *)((char *)layer->panels + column / PANEL * panel_bytes(layer));
    for (int64_t at = 0; at < chunks_of(layer) * CHUNK; at += LANES) {
        ints weights = nearest(row + at, layer->depth - at, scale) + 128;
        __v4si quads = (__v4si)_mm512_cvtepi32_epi8((__m512i)weights);
        UNROLL for (int quad = 0; quad < 4; quad++)
            to[(at / 4 + quad) * PANEL + column % PANEL] = quads[quad];
    }
}

static void round_row(const Product *product, float *row, int64_t index) {
    int64_t depth = product->layer->depth, padded = chunks_of(product->layer) * CHUNK;
    int8_t *to = row_bytes(product, index);
    Block *block = row_blocks(product, index);
    for (int64_t start = 0; start < depth; start += BLOCK, block++) {
        float largest, total;
        measure(row + start, least(BLOCK, depth - start), &largest, &total);
        float scale = largest / 127 + 0 * total;  // keeps a NaN
        ints sum = 0;
        for (int64_t at = start; at < least(start + BLOCK, padded); at += LANES) {
            ints values = nearest(row + at, depth - at, scale);
            *(__m128i *)(to + at / CHUNK * GROUP * CHUNK + at % CHUNK) =
                _mm512_cvtepi32_epi8((__m512i)values);
            sum += values;
            if (product->layer->format == SPLIT)
                store(row + at, depth - at, load(row + at, depth - at, 0) - __builtin_convertvector(values, floats) * scale);
        }
        *block = (Block){scale, -128 * _mm512_reduce_add_epi32((__m512i)sum)};
    }
}

static void round_rows(int64_t begin, int64_t end, void *task) {
    const Product *product = task;
    int64_t depth = product->layer->depth;
    for (int64_t index = begin; index < end; index++) {
        float row[depth];  // what is left of it to round
        memcpy(row, product->input + index * depth, sizeof row);
        for (int64_t part = 0; part < parts_of(product); part++) round_row(product, row, index * parts_of(product) + part);
    }
}

INLINE floats add_block(floats total, ints sums, float scale) {
    return _mm512_fmadd_ps(__builtin_convertvector(sums, floats), (floats)scale, total);
}

// `height` is a constant wherever this is inlined.
INLINE void by_vectors(const Product *product, int64_t top, int64_t left, int height,
                       const char *panel, int64_t ahead) {
    int64_t chunks = chunks_of(product->layer), blocks = blocks_of(product->layer);
    const ints *weights = (const ints *)panel;
    const Block *block = row_blocks(product, top);
    const int32_t *rows[HEIGHT];
    Sums totals[HEIGHT][2] = {0};
    UNROLL for (int row = 0; row < height; row++) rows[row] = (void *)row_bytes(product, top + row);
    for (int64_t first = 0; first < chunks; first += BLOCK / CHUNK, block++) {
        ints sums[HEIGHT][2];
        UNROLL for (int row = 0; row < height; row++)
            sums[row][0] = sums[row][1] = block[row * blocks].excess;
        for (int64_t chunk = first; chunk < least(first + BLOCK / CHUNK, chunks); chunk++)
            _Pragma("clang loop unroll_count(2)")
            for (int quad = 0; quad < CHUNK / 4; quad++, weights += 2)
                UNROLL for (int half = 0; half < 2; half++) {
                    __builtin_prefetch((char *)(weights + half) + ahead, 0, 2);
                    UNROLL for (int row = 0; row < height; row++) {
                        ints inputs = rows[row][chunk * GROUP * CHUNK / 4 + quad];
                        // Clang would split the intrinsic into slower instructions.
                        __asm__("vpdpbusd %2, %1, %0"
                                : "+v"(sums[row][half]) : "v"(weights[half]), "v"(inputs));
                    }
                }
        UNROLL for (int row = 0; row < height; row++)
            UNROLL for (int half = 0; half < 2; half++)
                totals[row][half].real =
                    add_block(totals[row][half].real, sums[row][half], block[row * blocks].scale);
    }
    write_sums(product, totals, top, left, height, QUADS);
}

// One block of a group and a panel, summed in the tiles `low` and `high`
#define TILE_BLOCK(low, high, input)                                                          \
    __asm__ volatile("tilezero %tmm" #low "; tilezero %tmm" #high);                           \
    for (int64_t chunk = 2 * block; chunk < least(2 * block + 2, chunks); chunk++) {          \
        TILE_LOAD(input, inputs + chunk * GROUP * CHUNK, CHUNK);                              \
        TILE_LOAD(6, panel + chunk * CHUNK * PANEL, 4 * PANEL);                               \
        __asm__ volatile("tdpbsud %tmm6, %tmm" #input ", %tmm" #low);                         \
        TILE_LOAD(7, panel + chunk * CHUNK * PANEL + 4 * LANES, 4 * PANEL);                   \
        __asm__ volatile("tdpbsud %tmm7, %tmm" #input ", %tmm" #high);                        \
        for (int line = 0; line < lines; line++, ahead += 64) __builtin_prefetch(ahead, 0, 2); \
    }
#define TILE_SUMS(low, high, block) \
    { TILE_STORE(low, &sums[block][0][0]); TILE_STORE(high, &sums[block][0][1]); }

// With each chunk, it fetches so many cache `lines` from `ahead` on.
static void by_tiles(const Product *product, int64_t top, int64_t left, const char *panel,
                     const char *ahead, int lines) {
    int64_t chunks = chunks_of(product->layer), blocks = blocks_of(product->layer);
    const int8_t *inputs = row_bytes(product, top);
    ints sums[blocks][GROUP][2] __attribute__((aligned(64)));
    int64_t height = least(GROUP, product->rows - top);
    int64_t parts = parts_of(product);
    for (int64_t at = 0; at < 2 * height / parts; at++)
        __builtin_prefetch(product->output + (top / parts + at / 2) * product->layer->columns + left + at % 2 * LANES, 1, 2);
    // A block's sums are stored while the next block is multiplied, so that nothing waits for them.
    for (int64_t block = 0; block <= blocks; block++) {
        if (block % 2) { TILE_BLOCK(0, 1, 4) TILE_SUMS(2, 3, block - 1) }
        else { TILE_BLOCK(2, 3, 5) if (block) TILE_SUMS(0, 1, block - 1) }
    }
    for (int64_t first = 0; first < height; first += parts) {
        Sums totals[1][2] = {0};
        for (int64_t row = first; row < first + parts; row++) {
            const Block *own = row_blocks(product, top + row);
            for (int64_t block = 0; block < blocks; block++)
                UNROLL for (int half = 0; half < 2; half++)
                    totals[0][half].real = add_block(
                        totals[0][half].real, sums[block][row][half] + own[block].excess, own[block].scale);
        }
        write_sums(product, totals, (top + first) >> (parts - 1), left, 1, QUADS);
    }
}

static void multiply_panels_of_quads(int64_t begin, int64_t end, void *task) {
    const Product *product = task;
    bool uses_amx = parts_of(product) > 1 || (has_amx && product->rows >= LEAST_FOR_AMX);
    int64_t size = panel_bytes(product->layer), step = uses_amx ? GROUP : HEIGHT;
    int64_t parts = pieces(product->rows * product->layer->depth, CACHED_BYTES);
    int64_t steps = pieces(pieces(product->rows, step), parts), lines = pieces(PANEL, steps);
    if (uses_amx) start_tiles();
    for (int64_t first = 0; first < product->rows; first += steps * step) {
        int64_t last = least(first + steps * step, product->rows);
        for (int64_t left = begin * PANEL; left < end * PANEL; left += PANEL) {
            const char *panel = (const char *)product->layer->panels + left / PANEL * size;
            const char *ahead = panel + size;
            for (int64_t top = first; top < last; top += step, ahead += lines * size / PANEL) {
                if (uses_amx) by_tiles(product, top, left, panel, ahead, lines);
                else UNROLL for (int height = HEIGHT; height > 0; height--)
                    if (height == least(HEIGHT, last - top))
                        by_vectors(product, top, left, height, panel, top == first ? 4096 : 0);
            }
        }
    }
    if (uses_amx) __asm__ volatile("tilerelease");
}

void multiply_quads(Product *product) {
    const Layer *layer = product->layer;
    int64_t rows = product->rows;
    product->rows *= parts_of(product);
    share_out(rows, 2 * layer->depth, round_rows, product);
    int64_t work_of_each = product->rows * PANEL * layer->depth;
    share_out(pieces(layer->columns, PANEL), work_of_each, multiply_panels_of_quads, product);
}
#endif
