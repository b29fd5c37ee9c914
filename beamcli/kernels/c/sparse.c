// A product that skips its input's zeros. After a trained ReLU they can be 19 values in 20.
#include "product.h"

enum { SPARSITY = 8 };  // with more than one value in so many, the dense route is the quicker
enum { SPAN = 4 };      // panels at once, so that no sum waits for the one before

// Each row's words that are not zero, then an entry whose `at` is END.
typedef struct { int32_t at; Word word; } Entry;
enum { END = -1 };

bool is_sparse(const Product *product) {
    int64_t depth = product->layer->depth, room = product->rows * depth / SPARSITY;
    for (int64_t row = 0; row < product->rows && room >= 0; row++) {
        const float *values = product->input + row * depth;
        int32_t count = 0;
        for (int64_t at = 0; at < depth; at++) count += values[at] != 0;
        room -= count;
    }
    return room >= 0;
}

static void list_entries(const Product *product) {
    int64_t depth = product->layer->depth, words = words_of(product->layer);
    Entry *next = product->packed;
    for (int64_t index = 0; index < product->rows; index++) {
        const float *row = product->input + index * depth;
        // Every word is written, and a zero overwritten, since a branch could not be predicted.
        if (product->layer->scales) {
            float scale = product->row_scales[index] = input_scale(row, depth);
            for (int64_t at = 0; at < words; at += LANES) {
                ints pairs = rounded(row + 2 * at, depth - 2 * at, scale);
                UNROLL for (int lane = 0; lane < LANES; lane++) {
                    *next = (Entry){at + lane, {.both = pairs[lane]}};
                    next += pairs[lane] != 0 && at + lane < words;
                }
            }
        } else {
            for (int64_t at = 0; at < depth; at++) {
                *next = (Entry){at, {.real = row[at]}};
                next += row[at] != 0;
            }
        }
        next++->at = END;
    }
}

INLINE void multiply_spans(const Product *product, int64_t begin, int64_t end, Format format) {
    const Layer *layer = product->layer;
    int64_t last = pieces(layer->columns, PANEL) - 1;
    for (int64_t first = begin * SPAN; first < end * SPAN; first += SPAN) {
        const char *panels[SPAN];  // any past the last repeat it, and their sums are not written
        UNROLL for (int own = 0; own < SPAN; own++)
            panels[own] = (char *)layer->panels + least(first + own, last) * panel_bytes(layer);
        const Entry *entry = product->packed;
        for (int64_t row = 0; row < product->rows; row++, entry++) {
            Sums sums[SPAN][2] = {0};
            for (; entry->at != END; entry++)
                UNROLL for (int own = 0; own < SPAN; own++)
                    add_word(sums[own], entry->word, panels[own], entry->at, format);
            UNROLL for (int own = 0; own < SPAN; own++)
                write_sums(product, sums + own, row, (first + own) * PANEL, 1, format);
        }
    }
}

static void multiply_entries(int64_t begin, int64_t end, void *task) {
    WITH_FORMAT(multiply_spans, (const Product *)task, begin, end);
}

void multiply_sparse(Product *product) {
    const Layer *layer = product->layer;
    list_entries(product);
    int64_t work_of_each = product->rows * SPAN * PANEL * layer->depth / SPARSITY;
    share_out(pieces(layer->columns, SPAN * PANEL), work_of_each, multiply_entries, product);
}
