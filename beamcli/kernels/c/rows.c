// The work on one row at a time: normalising, softmax and attention. A row's result depends on no
// other row, and on no padding.
#include <stdbool.h>

#include "simd.h"

int32_t (*parallel_for)(int64_t, int64_t, int64_t, Work, void *);

EXPORT void use_threads(void *loop) { parallel_for = loop; }

typedef struct { int64_t width; float *values; } Softmax;

static void log_softmax_rows(int64_t begin, int64_t end, void *task) {
    enum { RUN = 32 * LANES };  // a longer sum in floats would drop the small terms
    int64_t width = ((Softmax *)task)->width;
    for (int64_t index = begin; index < end; index++) {
        float *row = ((Softmax *)task)->values + index * width, most = largest(row, width);
        double total = 0;
        for (int64_t start = 0; start < width; start += RUN) {
            floats sum = 0;
            for (int64_t at = start; at < least(start + RUN, width); at += LANES)
                sum += exp_of(load(row + at, width - at, -INFINITY) - most);
            total += sum_of(sum);
        }
        float log_total = log(total);
        for (int64_t at = 0; at < width; at++) row[at] = row[at] - most - log_total;
    }
}

// In place. A NaN or an infinity above spreads over its row.
EXPORT void log_softmax(int64_t rows, int64_t width, float *values) {
    share_out(rows, 8 * width, log_softmax_rows, &(Softmax){width, values});
}

typedef struct { int64_t width; const float *input, *weight, *bias; float epsilon, *output; } Norm;

static void normalise_rows(int64_t begin, int64_t end, void *task) {
    Norm norm = *(Norm *)task;
    int64_t width = norm.width;
    for (int64_t index = begin; index < end; index++) {
        const float *row = norm.input + index * width;
        floats sum = 0, squares = 0;
        if (norm.bias)
            for (int64_t at = 0; at < width; at += LANES) sum += load(row + at, width - at, 0);
        float mean = sum_of(sum) / width;
        for (int64_t at = 0; at < width; at += LANES) {
            floats centred = load(row + at, width - at, mean) - mean;
            squares += centred * centred;
        }
        float scale = 1 / sqrtf(sum_of(squares) / width + norm.epsilon);
        for (int64_t at = 0; at < width; at++)
            norm.output[index * width + at] =
                (row[at] - mean) * scale * norm.weight[at] + (norm.bias ? norm.bias[at] : 0);
    }
}

// Layer normalisation with a bias, and RMS normalisation without.
EXPORT void normalise(int64_t rows, int64_t width, const float *input, const float *weight,
                      const float *bias, float epsilon, float *output) {
    share_out(rows, 4 * width, normalise_rows,
              &(Norm){width, input, weight, bias, epsilon, output});
}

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

INLINE void attend_row(const Attention *task, int64_t row, int64_t head, int64_t width) {
    int64_t group = task->places[row] / task->queries;
    int64_t query_index = task->places[row] % task->queries;
    const float *query = task->query + row * task->query_stride + head * width;
    const float *keys =
        task->keys_values + (2 * group * task->heads + head) * task->capacity * width;
    const float *values = keys + task->heads * task->capacity * width;
    const int64_t *strides = task->bias_strides;
    const float *bias =
        task->bias + group * strides[0] + head * strides[1] + query_index * strides[2];

    int64_t count = 0, offsets[task->length];
    float weights[task->length];
    for (int64_t at = 0; at < task->length; at++) {
        weights[count] = bias[at * strides[3]];
        offsets[count] = (task->slots ? task->slots[row * task->length + at] : at) * width;
        count += weights[count] != -INFINITY;
    }
    for (int64_t seen = 0; seen < count; seen++) {
        const float *key = keys + offsets[seen];
        const float *later_key = keys + offsets[least(seen + 4, count - 1)];
        floats dot = 0;
        for (int64_t at = 0; at < width; at += LANES) {
            dot += load(query + at, width - at, 0) * load(key + at, width - at, 0);
            if (at % 16 == 0)
                __builtin_prefetch(later_key + at), __builtin_prefetch(values + offsets[seen] + at);
        }
        weights[seen] += sum_of(dot) * task->scale;
    }
    float most = largest(weights, count);
    floats total = 0;
    for (int64_t at = 0; at < count; at += LANES) {
        floats own = exp_of(load(weights + at, count - at, -INFINITY) - most);
        store(weights + at, count - at, own);
        total += own;
    }
    enum { PARTS = 64 / LANES };
    float *output = task->output + (row * task->heads + head) * width, share = 1 / sum_of(total);
    for (int64_t start = 0; start < width; start += PARTS * LANES) {
        floats mixed[PARTS] = {0};
        for (int64_t seen = 0; seen < count; seen++)
            UNROLL for (int part = 0; part < PARTS; part++) {
                int64_t at = start + part * LANES;
                mixed[part] += weights[seen] * load(values + offsets[seen] + at, width - at, 0);
            }
        UNROLL for (int part = 0; part < PARTS; part++) {
            int64_t at = start + part * LANES;
            store(output + at, width - at, mixed[part] * share);
        }
    }
}

// Head by head, so that a sentence's rows find its keys in the cache.
static void attend_rows(int64_t begin, int64_t end, void *untyped) {
    const Attention *task = untyped;
    for (int64_t index = begin; index < end; index++) {
        int64_t row = index % task->rows, head = index / task->rows;
        if (task->width == 64) attend_row(task, row, head, 64);  // the usual width, unrolled
        else attend_row(task, row, head, task->width);
    }
}

EXPORT void attend(Attention *task) {
    share_out(task->rows * task->heads, 4 * task->length * task->width, attend_rows, task);
}
