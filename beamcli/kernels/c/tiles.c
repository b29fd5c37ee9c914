// The float32 product on AMX, for weights that bfloat16 holds exactly, as most published ones are.
//
// Each input is split into three bfloat16 parts whose sum it is exactly. So every product is exact, and
// the sums are in float32 as elsewhere. A row's result depends on no other row.
#include <string.h>

#include "product.h"

#if defined(__AVX512VNNI__)
// A tile has GROUP rows of RUN inputs.
enum { GROUP = 16, RUN = 32, PARTS = 3, TILE_BYTES = 1024, CACHED_BYTES = 1 << 20 };

INLINE int64_t runs_of(const Layer *layer) { return pieces(layer->depth, RUN); }

// The packed input is [groups,runs,PARTS] tiles.
INLINE char *group_tiles(const Product *product, int64_t group) {
    return (char *)(((uintptr_t)product->packed + 63) & -64) + group * runs_of(product->layer) * PARTS * TILE_BYTES;
}

void pack_tile_column(const Layer *layer, const float *row, int64_t column) {
    uint16_t *to = (uint16_t *)((char *)layer->panels + column / PANEL * panel_bytes(layer));
    to += column % PANEL / LANES * TILE_BYTES / 2 + column % LANES * 2;
    for (int64_t at = 0; at < runs_of(layer) * RUN; at++)
        to[at / RUN * TILE_BYTES + at % RUN / 2 * RUN + at % 2] = at < layer->depth ? (Word){row[at]}.both >> 16 : 0;
}

static void split_rows(int64_t begin, int64_t end, void *task) {
    typedef VECTOR(int16_t, LANES) halves;
    const Product *product = task;
    int64_t depth = product->layer->depth;
    for (int64_t row = begin; row < end; row++)
        for (int64_t at = 0; at < runs_of(product->layer) * RUN; at += LANES) {
            char *to = group_tiles(product, row / GROUP) + at / RUN * PARTS * TILE_BYTES + row % GROUP * 64 + at % RUN * 2;
            floats rest = load(product->input + row * depth + at, depth - at, 0);
            UNROLL for (int part = 0; part < PARTS; part++) {
                *(halves *)(to + part * TILE_BYTES) = __builtin_convertvector((ints)rest >> 16, halves);
                rest -= (floats)((ints)rest & -65536);
            }
        }
}

// The inputs pass through the first cache without driving out the panel, which all groups need.
#define STREAM(tile, from) __asm__ volatile("tileloaddt1 (%0,%1,1), %%tmm" #tile :: "r"(from), "r"(64L))

// Two groups of rows, or a last one. With each run, it fetches so many cache `lines` from `ahead` on.
INLINE void multiply_groups(const Product *product, int64_t top, int64_t left, bool are_two,
                            const char *ahead, int lines) {
    const char *panel = (const char *)product->layer->panels + left / PANEL * panel_bytes(product->layer);
    const char *upper = group_tiles(product, top / GROUP), *lower = group_tiles(product, top / GROUP + 1);
    int64_t height = least(2 * GROUP, product->rows - top), runs = runs_of(product->layer);
    __asm__ volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
    for (int64_t run = 0; run < runs; run++, panel += 2 * TILE_BYTES) {
        TILE_LOAD(6, panel, 64);
        TILE_LOAD(7, panel + TILE_BYTES, 64);
        UNROLL for (int part = 0; part < PARTS; part++, upper += TILE_BYTES, lower += TILE_BYTES) {
            STREAM(4, upper);
            MULTIPLY(0, 4, 6);
            MULTIPLY(1, 4, 7);
            for (int line = part; line < lines; line += PARTS) __builtin_prefetch(ahead + 64 * line, 0, 2);
            if (!are_two) continue;
            STREAM(5, lower);
            MULTIPLY(2, 5, 6);
            MULTIPLY(3, 5, 7);
        }
        ahead += 64 * lines;
        for (int64_t at = 4 * run; at < least(4 * run + 4, 2 * height); at++)
            __builtin_prefetch(product->output + (top + at / 2) * product->layer->columns + left + at % 2 * LANES, 1, 2);
    }
    Sums sums[2 * GROUP][2] __attribute__((aligned(64)));
    TILE_STORE(0, &sums[0][0]);
    TILE_STORE(1, &sums[0][1]);
    if (are_two) {
        TILE_STORE(2, &sums[GROUP][0]);
        TILE_STORE(3, &sums[GROUP][1]);
    }
    for (int64_t row = 0; row < height; row++) write_sums(product, sums + row, top + row, left, 1, BFLOAT16);
}

static void multiply_panels_of_tiles(int64_t begin, int64_t end, void *task) {
    const Product *product = task;
    int64_t size = panel_bytes(product->layer), step = 2 * GROUP;
    int64_t parts = pieces(product->rows * product->layer->depth * 2 * PARTS, CACHED_BYTES);
    int64_t steps = pieces(pieces(product->rows, step), parts), lines = pieces(2 * TILE_BYTES / 64, steps);
    start_tiles();
    for (int64_t first = 0; first < product->rows; first += steps * step) {
        int64_t last = least(first + steps * step, product->rows);
        for (int64_t left = begin * PANEL; left < end * PANEL; left += PANEL) {
            // While the groups meet one panel, each fetches its share of the next from memory.
            const char *ahead = (const char *)product->layer->panels + (left / PANEL + 1) * size;
            for (int64_t top = first; top < last; top += step, ahead += 64 * lines * runs_of(product->layer)) {
                if (last - top > GROUP) multiply_groups(product, top, left, true, ahead, lines);
                else multiply_groups(product, top, left, false, ahead, lines);
            }
        }
    }
    __asm__ volatile("tilerelease");
}

void multiply_tiles(Product *product) {
    const Layer *layer = product->layer;
    share_out(product->rows, 4 * layer->depth, split_rows, product);
    int64_t work_of_each = product->rows * PANEL * layer->depth;
    share_out(pieces(layer->columns, PANEL), work_of_each, multiply_panels_of_tiles, product);
}
#endif
