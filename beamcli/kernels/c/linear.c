// A linear layer: packing its weights, and the dense product.
//
// The input is packed into tiles of rows. The sums of one tile and one panel fill the registers.
#include "product.h"

enum { TILE = REGISTERS == 32 ? 12 : 6 };
enum { BLOCK_BYTES = 1 << 20 };  // of tiles that meet each panel in turn; they stay in the cache

static void pack_panels(int64_t begin, int64_t end, void *task) {
    const Product *product = task;
    const Layer *layer = product->layer;
    int64_t depth = layer->depth, words = words_of(layer);
    for (int64_t column = begin * PANEL; column < end * PANEL; column++) {
        // The last panel is filled up with copies of the last column.
        const float *row = product->input + least(column, layer->columns - 1) * depth;
        int64_t first = column / PANEL * words * PANEL + column % PANEL;
        if (INTEGERS == QUADS && format_of(layer) == TILES) {
            pack_tile_column(layer, row, column);
            continue;
        }
        if (format_of(layer) == BFLOAT16) {
            uint16_t *to = (uint16_t *)layer->panels + column / PANEL * words * PANEL;
            to += column % LANES * 2 + column % PANEL / LANES;
            for (int64_t at = 0; at < depth; at++) to[at * PANEL] = (Word){row[at]}.both >> 16;
            continue;
        }
        if (format_of(layer) == FLOAT16) {
            for (int64_t at = 0; at < depth; at++) ((Float16 *)layer->panels)[first + at * PANEL] = row[at];
            continue;
        }
        if (format_of(layer) == FLOATS) {
            for (int64_t at = 0; at < depth; at++)
                ((float *)layer->panels)[first + at * PANEL] = row[at];
            continue;
        }
        float largest, total;
        measure(row, depth, &largest, &total);
        float scale = largest / 127;
        if (column < layer->columns) layer->scales[column] = scale + 0 * total;  // keeps a NaN
        if (has_quads(layer)) {
            pack_quads(layer, row, column, scale);
            continue;
        }
        for (int64_t at = 0; at < words; at += LANES) {
            shorts pairs = (shorts)rounded(row + 2 * at, depth - 2 * at, scale);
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
        Word *to = (Word *)product->packed + index / TILE * words * TILE + index % TILE;
        if (!product->layer->scales) {
            for (int64_t at = 0; at < depth; at++) to[at * TILE].real = row[at];
            continue;
        }
        float scale = product->row_scales[index] = input_scale(row, depth);
        for (int64_t at = 0; at < words; at += LANES) {
            ints pairs = rounded(row + 2 * at, depth - 2 * at, scale);
            if (words - at >= LANES)
                UNROLL for (int lane = 0; lane < LANES; lane++)
                    to[(at + lane) * TILE].both = pairs[lane];
            else
                for (int lane = 0; lane < words - at; lane++)
                    to[(at + lane) * TILE].both = pairs[lane];
        }
    }
}

// `height` and `format` are constants wherever this is inlined.
INLINE void multiply_tile(const Product *product, int64_t top, int64_t left, int height,
                          Format format, const char *ahead, int64_t ahead_step) {
    const Layer *layer = product->layer;
    int64_t words = words_of(layer), columns = layer->columns;
    const Word *tile = (Word *)product->packed + top * words;  // [words,TILE]
    const char *panel = (const char *)layer->panels + left / PANEL * panel_bytes(layer);
    float *output = product->output + top * columns + left;

    Sums sums[TILE][2];
    UNROLL for (int row = 0; row < height; row++) {
        sums[row][0].whole = sums[row][1].whole = 0;
        UNROLL for (int column = 0; column < PANEL; column += 16)
            __builtin_prefetch(output + row * columns + column, 1, 2);
    }
    _Pragma("clang loop unroll_count(2)")
    for (int64_t at = 0; at < words; at++, tile += TILE, ahead += ahead_step) {
        __builtin_prefetch(ahead, 0, 2);
        if (format == FLOATS && LANES == 16) __builtin_prefetch(ahead + 64, 0, 2);
        UNROLL for (int row = 0; row < height; row++)
            add_word(sums[row], tile[row], panel, at, format);
    }
    write_sums(product, sums, top, left, height, format);
}

INLINE void multiply_panels(const Product *product, int64_t begin, int64_t end, Format format) {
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
                        multiply_tile(product, top, panel * PANEL, height, format, ahead,
                                      ahead_step);
            }
        }
    }
}

static void multiply_dense(int64_t begin, int64_t end, void *task) {
    WITH_FORMAT(multiply_panels, (const Product *)task, begin, end);
}

// Weights that were trained or published in 16 bits give the same sums from half the bytes, and a
// step of few rows does little but wait for those bytes. AMX cannot skip the zeros of sparse inputs.
EXPORT Format narrowest_format(const Word *weights, int64_t count, bool has_sparse_inputs) {
    int32_t low_bits = 0, inexact = !HAS_FLOAT16;
    for (int64_t start = 0; start < count && !(low_bits && inexact); start += 4096)
        for (int64_t at = start; at < least(start + 4096, count); at++) {
            low_bits |= weights[at].both & 0xffff;
            if (HAS_FLOAT16) inexact |= (float)(Float16)weights[at].real != weights[at].real;
        }
    if (!low_bits && INTEGERS == QUADS && has_amx && !has_sparse_inputs) return TILES;
    return !low_bits ? BFLOAT16 : !inexact ? FLOAT16 : FLOATS;
}

// For an int8 layer that is to keep 16 bits of its inputs
EXPORT Format precise_format(void) { return INTEGERS == QUADS && has_amx ? SPLIT : PAIRS; }

EXPORT int64_t packed_bytes(const Layer *layer) {
    return pieces(layer->columns, PANEL) * panel_bytes(layer);
}

EXPORT void pack(const Layer *layer, const float *weights) {
    Product product = {.layer = layer, .input = weights};
    share_out(pieces(layer->columns, PANEL), PANEL * layer->depth, pack_panels, &product);
}

// Row scales, then whole tiles or the sparse route's entries. In integers those can be one for each
// pair, since a NaN rounds its row's zeros to something else.
EXPORT int64_t scratch_floats(const Layer *layer, int64_t rows) {
    return (rows + 16) * (layer->depth + 48) * 3 / 2;
}

EXPORT void linear(const Layer *layer, int64_t rows, const float *input, float *scratch,
                   float *output) {
    Product product = {layer, rows, input, scratch + rows, scratch, output};
    if (rows == 0) return;
    if (has_quads(layer)) return multiply_quads(&product);
    if (INTEGERS == QUADS && format_of(layer) == TILES) return multiply_tiles(&product);
    if (is_sparse(&product)) return multiply_sparse(&product);
    share_out(pieces(rows, TILE), TILE * layer->depth, pack_tiles, &product);
    share_out(pieces(layer->columns, PANEL), rows * PANEL * layer->depth, multiply_dense, &product);
}
