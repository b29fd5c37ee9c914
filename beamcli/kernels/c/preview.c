// Replacing the logits of a preview with exact ones, where they matter. See models/preview.py.
#include "simd.h"

typedef struct {
    int64_t vocabulary, width, wanted, end_id;
    const int8_t *weights;       // [vocabulary,width]
    const float *scales, *bias;  // [vocabulary]
    const float *states;         // [rows,width]
    float *logits;               // [rows,vocabulary]
} Preview;

static const float REACH = 3;  // nats below the best token, within which none should be missed

// A value that a little over `wanted` of the logits reach, by bisection.
static float cut_of(const float *row, int64_t count, int64_t wanted) {
    float high = largest(row, count), low = high - 32;
    for (int round = 0; round < 7; round++) {
        float middle = (low + high) / 2;
        int32_t above = 0;
        for (int64_t at = 0; at < count; at++) above += row[at] >= middle;
        if (above >= wanted) low = middle; else high = middle;
    }
    return low;
}

static float exact_logit(const Preview *task, const float *state, int64_t token) {
    typedef VECTOR(int8_t, LANES) narrow;
    const int8_t *weights = task->weights + token * task->width;
    floats sums[2] = {0};
    for (int64_t at = 0; at < task->width; at += 2 * LANES)  // the width is a multiple of 32
        UNROLL for (int half = 0; half < 2; half++)
            sums[half] += __builtin_convertvector(((const narrow *)(weights + at))[half], floats) *
                          ((const floats *)(state + at))[half];
    return sum_of(sums[0] + sums[1]) * task->scales[token] + task->bias[token];
}

// Of the logits from `low` up. -> the largest, and in `error` how far the preview was off
static float refine_from(const Preview *task, int64_t index, float low, uint8_t *is_exact, float *error) {
    enum { MOST = 256, AHEAD = 4 };
    float *row = task->logits + index * task->vocabulary, best = -INFINITY, squares = 0, total = 0;
    for (int64_t next = 0; next < task->vocabulary;) {
        int32_t tokens[MOST], count = 0;
        for (; next < task->vocabulary && count < MOST; next++) {
            if (next % LANES == 0)
                while (next + LANES < task->vocabulary &&
                       !__builtin_reduce_or(*(floats *)(row + next) >= low))
                    next += LANES;
            tokens[count] = next, count += (row[next] >= low) & !is_exact[next];
        }
        for (int at = 0; at < count; at++) {
            const int8_t *later = task->weights + tokens[least(at + AHEAD, count - 1)] * task->width;
            for (int64_t line = 0; line < task->width; line += 64) __builtin_prefetch(later + line);
            float exact = exact_logit(task, task->states + index * task->width, tokens[at]);
            squares += (exact - row[tokens[at]]) * (exact - row[tokens[at]]), total++;
            row[tokens[at]] = exact, is_exact[tokens[at]] = 1, best = exact > best ? exact : best;
        }
    }
    *error = sqrtf(squares / total);
    return best;
}

static void refine_rows(int64_t begin, int64_t end, void *untyped) {
    const Preview *task = untyped;
    uint8_t is_exact[task->vocabulary];
    for (int64_t index = begin; index < end; index++) {
        __builtin_memset(is_exact, 0, task->vocabulary);
        float error, cut = cut_of(task->logits + index * task->vocabulary, task->vocabulary, task->wanted);
        float best = refine_from(task, index, cut, is_exact, &error);
        // A preview that proves to be far off is trusted less, down to not at all.
        float safe = best - REACH - 3 * error;
        if (safe < cut) refine_from(task, index, safe, is_exact, &error);
        // The length cap may force the end token, however unlikely it is.
        task->logits[index * task->vocabulary + task->end_id] =
            exact_logit(task, task->states + index * task->width, task->end_id);
    }
}

EXPORT void refine(Preview *task, int64_t rows) {
    share_out(rows, task->vocabulary, refine_rows, task);
}
