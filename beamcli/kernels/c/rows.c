// The work on one row at a time: normalising, activating, softmax and attention. A row's result
// depends on no other row, and on no padding.
#include "rows.h"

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

INLINE floats sigmoid_of(floats x) {
    floats small = exp_of(-__builtin_elementwise_abs(x));
    return (x > 0 ? (floats)1 : small) / (1 + small);
}

INLINE floats activated(floats x, int64_t kind) {
    if (kind == RELU) return x < 0 ? (floats)0 : x;  // lets a NaN through
    if (kind == SILU) return x * sigmoid_of(x);
    if (kind == TANH) return 2 * sigmoid_of(2 * x) - 1;
    if (kind == GELU_TANH) return x * sigmoid_of(1.5957691216f * (x + 0.044715f * x * x * x));
    // The normal distribution's tail, by formula 7.1.26 of Abramowitz and Stegun (1964)
    static const float terms[] = {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f, 0};
    floats t = 1 / (1 + 0.3275911f * (float)M_SQRT1_2 * __builtin_elementwise_abs(x));
    floats series = 1.061405429f;
    UNROLL for (int term = 0; term < 5; term++) series = series * t + terms[term];
    // Cut off far out, where it would be a denormal number, on which a product is ten times as slow
    floats tail = x < -10 ? (floats)0 : 0.5f * series * exp_of(greater(-60.0f, -0.5f * x * x));
    return x * (x > 0 ? 1 - tail : tail);
}

typedef struct { int64_t kind, width; bool is_gated; const float *input; float *output; } Activation;

static void activate_rows(int64_t begin, int64_t end, void *untyped) {
    Activation task = *(Activation *)untyped;
    for (int64_t index = begin; index < end; index++) {
        const float *row = task.input + index * task.width * (1 + task.is_gated);
        for (int64_t at = 0, left = task.width; left > 0; at += LANES, left -= LANES) {
            floats values = activated(load(row + at, left, 0), task.kind);
            if (task.is_gated) values *= load(row + task.width + at, left, 0);
            store(task.output + index * task.width + at, left, values);
        }
    }
}

// A gated row is twice as wide, and its second half multiplies the activated first.
EXPORT void activate(int64_t kind, int64_t rows, int64_t width, bool is_gated, const float *input,
                     float *output) {
    share_out(rows, 4 * width, activate_rows, &(Activation){kind, width, is_gated, input, output});
}

INLINE void attend_row(const Attention *task, int64_t row, int64_t head, int64_t width) {
    Keys own = task->keys[row];
    const float *query = task->query + row * task->query_stride + head * width;
    const float *keys = own.store + (2 * task->layer * task->heads + head) * own.capacity * width;
    const float *values = keys + task->heads * own.capacity * width;
    const float *bias = task->bias + (2 * head + 1) * task->reach + head;

    int64_t count = own.length, offsets[count];
    float weights[count];
    for (int64_t at = 0; at < count; at++) {
        int64_t offset = -least(-least(at - own.position, task->reach), task->reach);
        weights[at] = task->bias ? bias[offset] : 0;
        offsets[at] = (own.slots ? own.slots[at] : at) * width;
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
    for (int64_t at = 0; task->weights && at < task->weight_stride; at++)
        task->weights[(row * task->heads + head) * task->weight_stride + at] = at < count ? weights[at] * share : 0;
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
    share_out(task->rows * task->heads, 4 * task->keys->length * task->width, attend_rows, task);
}
