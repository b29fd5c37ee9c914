// A language model's attention. A row's keys are a start that all rows share, then the rest of its
// prompt, then its own slots among the outputs.
//
// The prompts' keys are stored in blocks of [width,BLOCK], so a score needs no sum across lanes.
// Every sum runs in the order of the row's keys. So its result depends on no other row, nor on how
// much of its prompt is shared.
#include "causal.h"

#include <stdlib.h>

enum { TILE = 6, PARTS = REGISTERS / 8, FETCHED = 64 };

// Up to TILE queries of one group of heads, whose rows have the same prompt.
typedef struct {
    int64_t rows[TILE];
    const float *queries[TILE];
    float *weights[TILE], *results[TILE];
} Tile;

// Keys `first` to `last` of a run. Their scores go to `offset` onwards. `height` is a constant.
INLINE void score_run(const Tile *tile, int height, const float *keys, int64_t width,
                      int64_t first, int64_t last, int64_t offset) {
    for (int64_t key = first / BLOCK * BLOCK; key < last; key += 2 * LANES) {
        const float *column = keys + key / BLOCK * BLOCK * width + key % BLOCK;
        floats sums[TILE][2] = {0};
        for (int64_t at = 0; at < width; at++, column += BLOCK) {
            UNROLL for (int line = 0; line < BLOCK; line += 16)
                __builtin_prefetch(column + BLOCK * width + line, 0, 2);
            UNROLL for (int query = 0; query < height; query++)
                UNROLL for (int half = 0; half < 2; half++)
                    sums[query][half] += tile->queries[query][at] * ((const floats *)column)[half];
        }
        UNROLL for (int query = 0; query < height; query++)
            UNROLL for (int half = 0; half < 2; half++)
                ((floats *)(tile->weights[query] + offset + key))[half] = sums[query][half];
    }
}

INLINE floats tanh_of(floats x) {
    floats fade = exp_of(-2 * __builtin_elementwise_abs(x));
    return __builtin_elementwise_copysign((1 - fade) / (1 + fade), x);
}

// In place, without the division. -> the sum
INLINE float exponentiate(const Causal *task, float *scores, int64_t count) {
    for (int64_t at = 0; at < count; at += LANES) {
        floats scaled = *(floats *)(scores + at) * task->scale;
        *(floats *)(scores + at) = task->cap ? tanh_of(scaled / task->cap) * task->cap : scaled;
    }
    float most = largest(scores, count);
    floats total = 0;
    for (int64_t at = 0; at < count; at += LANES)
        total += *(floats *)(scores + at) = exp_of(load(scores + at, count - at, -INFINITY) - most);
    return sum_of(total);
}

INLINE void attend_tile(const Causal *task, const Tile *tile, int64_t group, int height,
                        int64_t width) {
    Span span = task->spans[tile->rows[0]];
    int64_t firsts[TILE], first = INT64_MAX, count = 0;
    for (int query = 0; query < height; query++) {
        Span own = task->spans[tile->rows[query]];
        int64_t total = own.shared + own.count + own.written;
        firsts[query] = task->window && total > task->window ? total - task->window : 0;
        first = least(first, firsts[query]), count = own.count > count ? own.count : count;
    }
    int64_t rest_first = first > span.shared ? first - span.shared : 0, read = span.shared + count;
    const float *keys = task->prompts + group * task->prompt_capacity * width;
    const float *values = keys + task->groups * task->prompt_capacity * width;
    const float *own_keys = task->outputs + group * task->output_capacity * width;
    const float *own_values = own_keys + task->groups * task->output_capacity * width;
    // The last outputs' slots lie scattered, so they are fetched while the prompt is scored.
    for (int query = 0; query < height; query++) {
        int64_t row = tile->rows[query], written = task->spans[row].written;
        if (query && row == tile->rows[query - 1]) continue;
        for (int64_t seen = written - least(written, FETCHED); seen < written; seen++)
            for (int64_t at = 0; at < width; at += 16) {
                int64_t offset = task->slots[row * task->length + seen] * width + at;
                __builtin_prefetch(own_keys + offset, 0, 2);
                __builtin_prefetch(own_values + offset, 0, 2);
            }
    }
    score_run(tile, height, keys, width, first, span.shared, 0);
    score_run(tile, height, keys + span.start * width, width, rest_first, count, span.shared);

    float shares[TILE];
    for (int query = 0; query < height; query++) {
        Span own = task->spans[tile->rows[query]];
        const int64_t *slots = task->slots + tile->rows[query] * task->length;
        float *weights = tile->weights[query];
        int64_t total = own.shared + own.count + own.written;
        for (int64_t seen = firsts[query] > read ? firsts[query] : read; seen < total; seen++) {
            const float *key = own_keys + slots[seen - read] * width;
            floats dot = 0;
            for (int64_t at = 0; at < width; at += LANES)
                dot += load(tile->queries[query] + at, width - at, 0) * load(key + at, width - at, 0);
            weights[seen] = sum_of(dot);
        }
        shares[query] = 1 / exponentiate(task, weights + firsts[query], total - firsts[query]);
        int64_t head = (tile->results[query] - task->output) / width;  // counted through the rows
        for (int64_t seen = 0; task->weights && seen < span.shared; seen++)
            task->weights[head * task->weight_stride + seen] = weights[seen] * shares[query];
        // The keys that only other queries of the tile see
        for (int64_t seen = first; seen < firsts[query]; seen++) weights[seen] = 0;
        for (int64_t seen = total; seen < read; seen++) weights[seen] = 0;
    }

    for (int64_t start = 0; start < width; start += PARTS * LANES) {
        floats mixed[TILE][PARTS] = {0};
        for (int64_t seen = first; seen < read; seen++) {
            int64_t slot = seen < span.shared ? seen : seen - span.shared + span.start;
            UNROLL for (int part = 0; part < PARTS; part++) {
                int64_t at = start + part * LANES;
                __builtin_prefetch(values + (slot + 16) * width + at);
                floats value = load(values + slot * width + at, width - at, 0);
                UNROLL for (int query = 0; query < height; query++)
                    mixed[query][part] += tile->weights[query][seen] * value;
            }
        }
        UNROLL for (int query = 0; query < height; query++) {
            const int64_t *slots = task->slots + tile->rows[query] * task->length;
            int64_t total = read + task->spans[tile->rows[query]].written;
            for (int64_t seen = firsts[query] > read ? firsts[query] : read; seen < total; seen++)
                UNROLL for (int part = 0; part < PARTS; part++) {
                    int64_t at = start + part * LANES;
                    floats value = load(own_values + slots[seen - read] * width + at, width - at, 0);
                    mixed[query][part] += tile->weights[query][seen] * value;
                }
            UNROLL for (int part = 0; part < PARTS; part++) {
                int64_t at = start + part * LANES;
                store(tile->results[query] + at, width - at, mixed[query][part] * shares[query]);
            }
        }
    }
}

// A prompt's own rows have no outputs, and each sees one key more than the last.
INLINE bool have_one_prompt(Span a, Span b) {
    return a.shared == b.shared && a.start == b.start &&
           (a.count == b.count || a.written + b.written == 0);
}

static void attend_queries(int64_t begin, int64_t end, void *untyped) {
    Causal *task = untyped;
    int64_t per_group = task->heads / task->groups, queries = task->rows * per_group;
    float *weights = malloc(TILE * task->longest * sizeof(float));
    if (!weights) task->failed = true;
    for (int64_t index = begin; weights && index < end;) {
        int64_t group = index / queries, last = least(end, (group + 1) * queries);
        Tile tile;
        int size = 0;
        for (; size < TILE && index < last; size++, index++) {
            int64_t row = index % queries / per_group, head = group * per_group + index % per_group;
            if (size && !have_one_prompt(task->spans[tile.rows[0]], task->spans[row])) break;
            tile.rows[size] = row;
            tile.queries[size] = task->query + row * task->query_stride + head * task->width;
            tile.results[size] = task->output + (row * task->heads + head) * task->width;
            tile.weights[size] = weights + size * task->longest;
        }
        UNROLL for (int height = 1; height <= TILE; height++) {
            if (height != size) continue;
            // Told that the width is a multiple of 64, the compiler drops the tests for a remainder.
            if (task->width % 64 == 0) attend_tile(task, &tile, group, height, task->width & ~63);
            else attend_tile(task, &tile, group, height, task->width);
        }
    }
    free(weights);
}

EXPORT void attend_causal(Causal *task) {
    for (int64_t row = 0; row < task->rows; row++) {
        Span span = task->spans[row];
        int64_t room = span.shared + span.count + span.written + BLOCK;
        if (room > task->longest) task->longest = room;
    }
    share_out(task->rows * task->heads, 2 * task->longest * task->width, attend_queries, task);
}
