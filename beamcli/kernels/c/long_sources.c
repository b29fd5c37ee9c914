// The products and the attention of a long source's encoder, on AMX.
//
// Each factor is split into two bfloat16 parts, and three of the four products are summed in float32.
// That keeps 17 bits of each factor, which holds Whisper's float16 weights exactly.
#include "long_sources.h"

#include <stdlib.h>

#if defined(__AVX512VNNI__)
// A run of the depth takes four tiles: two halves, each in two parts. A word pairs step i of the run
// with step i + LANES, so neither side needs a shuffle.
enum { RUN = 32, TILE_BYTES = 1024, RUN_BYTES = 4 * TILE_BYTES, CACHED_BYTES = 1 << 19 };

INLINE ints top_half(floats x) { return ((ints)x + 0x8000) & -65536; }

INLINE void write_parts(char *to, floats first, floats second) {
    UNROLL for (int part = 0; part < 2; part++, to += TILE_BYTES) {
        ints a = top_half(first), b = top_half(second);
        *(ints *)to = (ints)_mm512_srli_epi32((__m512i)a, 16) | b;
        first -= (floats)a, second -= (floats)b;
    }
}

INLINE char *line_of(char *tiles, int64_t run, int64_t line) {
    return tiles + run * RUN_BYTES + line / LANES * 2 * TILE_BYTES + line % LANES * 64;
}

// Up to RUN rows of inputs
static void split_rows(const float *from, int64_t rows, int64_t stride, int64_t depth, char *to) {
    for (int64_t row = 0; row < least(rows, RUN); row++, from += stride)
        for (int64_t at = 0; at < depth; at += RUN)
            write_parts(line_of(to, at / RUN, row), load(from + at, depth - at, 0),
                        load(from + at + LANES, depth - at - LANES, 0));
}

// [depth,PANEL] weights, whose rows lie `stride` apart
INLINE void split_panel(const void *from, bool is_half, int64_t depth, int64_t stride, char *to) {
    for (int64_t run = 0; run * RUN < depth; run++)
        for (int line = 0; line < 2 * LANES; line++) {
            floats pair[2] = {0};
            for (int64_t side = 0, at = run * RUN + line % LANES; side < 2 && at < depth; side++, at += LANES) {
                int64_t place = at * stride + line / LANES * LANES;
                pair[side] = !is_half ? *(const floats *)((const float *)from + place)
                    : __builtin_convertvector(*(const float16s *)((const Float16 *)from + place), floats);
            }
            write_parts(line_of(to, run, line), pair[0], pair[1]);
        }
}

// -> [RUN,PANEL]
INLINE void multiply(const char *rows, const char *panel, int64_t runs, Sums sums[RUN][2]) {
    __asm__ volatile("tilezero %%tmm0; tilezero %%tmm1; tilezero %%tmm2; tilezero %%tmm3" ::: "memory");
    for (; runs > 0; runs--, rows += RUN_BYTES, panel += RUN_BYTES) {
        TILE_LOAD(6, panel, 64); TILE_LOAD(4, rows + TILE_BYTES, 64); MULTIPLY(0, 4, 6);
        TILE_LOAD(7, panel + 2 * TILE_BYTES, 64); MULTIPLY(1, 4, 7);
        TILE_LOAD(5, rows + 3 * TILE_BYTES, 64); MULTIPLY(2, 5, 6); MULTIPLY(3, 5, 7);
        TILE_LOAD(4, rows, 64); MULTIPLY(0, 4, 6); MULTIPLY(1, 4, 7);
        TILE_LOAD(5, rows + 2 * TILE_BYTES, 64); MULTIPLY(2, 5, 6); MULTIPLY(3, 5, 7);
        TILE_LOAD(6, panel + TILE_BYTES, 64); MULTIPLY(0, 4, 6); MULTIPLY(2, 5, 6);
        TILE_LOAD(7, panel + 3 * TILE_BYTES, 64); MULTIPLY(1, 4, 7); MULTIPLY(3, 5, 7);
    }
    TILE_STORE(0, &sums[0][0]); TILE_STORE(1, &sums[0][1]);
    TILE_STORE(2, &sums[LANES][0]); TILE_STORE(3, &sums[LANES][1]);
}

INLINE int64_t split_bytes(int64_t depth) { return pieces(depth, RUN) * RUN_BYTES; }

typedef struct { Product product; char *panels; } SplitProduct;

static void split_layer(int64_t begin, int64_t end, void *untyped) {
    SplitProduct *task = untyped;
    const Layer *layer = task->product.layer;
    for (int64_t panel = begin; panel < end; panel++)
        split_panel((char *)layer->panels + panel * panel_bytes(layer), layer->format == FLOAT16,
                    layer->depth, PANEL, task->panels + panel * split_bytes(layer->depth));
}

static void multiply_rows(int64_t begin, int64_t end, void *untyped) {
    const Product *product = untyped;
    int64_t depth = product->layer->depth, size = split_bytes(depth), step = pieces(CACHED_BYTES, size);
    Sums sums[RUN][2] __attribute__((aligned(64)));
    start_tiles();
    for (int64_t first = begin; first < end; first += step) {
        char *rows = (char *)product->packed + begin * size;  // this thread's own
        int64_t count = least(step, end - first);
        for (int64_t group = 0, top = first * RUN; group < count; group++, top += RUN)
            split_rows(product->input + top * depth, product->rows - top, depth, depth, rows + group * size);
        for (int64_t left = 0; left < product->layer->columns; left += PANEL)
            for (int64_t group = 0, top = first * RUN; group < count; group++, top += RUN) {
                multiply(rows + group * size, ((SplitProduct *)untyped)->panels + left / PANEL * size, pieces(depth, RUN), sums);
                for (int64_t row = 0; row < least(RUN, product->rows - top); row++)
                    write_sums(product, sums + row, top + row, left, 1, FLOATS);
            }
    }
    __asm__ volatile("tilerelease");
}

bool multiply_long(const Layer *layer, int64_t rows, const float *input, float *output) {
    if (!has_amx || (format_of(layer) != FLOATS && format_of(layer) != FLOAT16)) return false;
    int64_t panels = pieces(layer->columns, PANEL), groups = pieces(rows, RUN), size = split_bytes(layer->depth);
    char *memory = aligned_alloc(64, (panels + groups) * size);
    if (!memory) return false;
    SplitProduct task = {{layer, rows, input, memory + panels * size, NULL, output}, memory};
    share_out(panels, PANEL * layer->depth, split_layer, &task);
    share_out(groups, layer->columns * layer->depth, multiply_rows, &task);
    free(memory);
    return true;
}

// To 3 parts in 10^7, for x <= 0, by a polynomial that was fitted to 2^x between -0.5 and 0.5
INLINE floats power_of_two(floats x) {
    x = greater(-100.0f, x);
    floats rest = _mm512_reduce_ps(x, 0), series = 1.3266970e-3f;
    static const float terms[] = {9.6754597e-3f, 5.5507426e-2f, 0.24022122f, 0.69314695f, 1.0000001f};
    UNROLL for (int term = 0; term < 5; term++) series = series * rest + terms[term];
    return _mm512_scalef_ps(series, x - rest);
}

// One row of [blocks,RUN,BLOCK] scores becomes its weights, without the division. -> their sum
INLINE float write_weights(Sums scores[][RUN][2], int64_t row, int64_t count, float scale, char *to) {
    int64_t blocks = pieces(count, BLOCK);
    for (int64_t key = count; key < blocks * BLOCK; key++) ((float *)scores[blocks - 1][row])[key % BLOCK] = -INFINITY;
    floats most = -INFINITY, total = 0;
    for (int64_t block = 0; block < blocks; block++)
        most = greater(greater(scores[block][row][0].real, scores[block][row][1].real), most);
    float shift = max_of(most) * scale;
    for (int64_t block = 0; block < blocks; block++) {
        floats first = power_of_two(scores[block][row][0].real * scale - shift);
        floats second = power_of_two(scores[block][row][1].real * scale - shift);
        total += first + second;
        write_parts(line_of(to, block, row), first, second);
    }
    return sum_of(total);
}

static void attend_heads(int64_t begin, int64_t end, void *untyped) {
    Causal *task = untyped;
    int64_t count = task->rows, width = task->width, blocks = pieces(count, BLOCK), runs = width / RUN;
    char *keys = aligned_alloc(64, (2 * blocks * (runs + 1) + runs) * RUN_BYTES);
    if (!keys) return (void)(task->failed = true);
    char *values = keys + blocks * runs * RUN_BYTES, *queries = values + blocks * runs * RUN_BYTES;
    char *weights = queries + runs * RUN_BYTES;
    Sums (*sums)[RUN][2] = (void *)(weights + blocks * RUN_BYTES);
    start_tiles();
    for (int64_t index = begin; index < end; index++) {
        int64_t head = index / blocks, top = index % blocks * RUN, height = least(RUN, count - top);
        if (index == begin || !top) {
            const float *from = task->prompts + head * task->prompt_capacity * width;
            for (int64_t block = 0; block < blocks; block++)
                split_panel(from + block * BLOCK * width, false, width, BLOCK, keys + block * runs * RUN_BYTES);
            from += task->heads * task->prompt_capacity * width;
            for (int64_t run = 0; run < runs; run++)
                split_panel(from + run * RUN, false, count, width, values + run * blocks * RUN_BYTES);
        }
        split_rows(task->query + top * task->query_stride + head * width, height, task->query_stride, width, queries);
        for (int64_t block = 0; block < blocks; block++) multiply(queries, keys + block * runs * RUN_BYTES, runs, sums[block]);
        float shares[RUN];
        for (int64_t row = 0; row < height; row++)
            shares[row] = 1 / write_weights(sums, row, count, task->scale * M_LOG2E, weights);
        for (int64_t run = 0; run < runs; run++) {
            multiply(weights, values + run * blocks * RUN_BYTES, blocks, *sums);
            for (int64_t at = 0; at < 2 * height; at++)
                ((floats *)(task->output + ((top + at / 2) * task->heads + head) * width + run * RUN))[at % 2] =
                    sums[0][at / 2][at % 2].real * shares[at / 2];
        }
    }
    __asm__ volatile("tilerelease");
    free(keys);
}

bool attend_long(Causal *task) {
    if (!has_amx || task->width % RUN) return false;
    share_out(task->heads * pieces(task->rows, RUN), RUN * task->rows * task->width, attend_heads, task);
    return true;
}
#else
bool multiply_long(const Layer *layer, int64_t rows, const float *input, float *output) { return false; }
bool attend_long(Causal *task) { return false; }
#endif
