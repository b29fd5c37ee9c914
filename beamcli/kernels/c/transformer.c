// The whole encoder, and a whole step of the decoder, of models/transformer.py in one call each.
//
// Shapes: B sentences, S source tokens, N rows, T target tokens, L layers, H heads, M slots, E head
// width, D width.
#include <string.h>

#include "product.h"
#include "rows.h"

typedef struct { const float *weight, *bias; } Scaling;  // of a normalisation, if `weight` is set
typedef struct { Scaling norm; const Layer *projection, *output; } Sublayer;

typedef struct {
    int64_t layers;
    const Sublayer *sublayers;  // each layer's attention, any cross-attention, and feed-forward
    const float *embedding, *positions;  // [any,D]; the second may be null
    Scaling first_norm, last_norm;
} Stack;

typedef struct {
    int64_t width, heads, head_width, inner, positions, activation, is_gated, is_post_norm;
    float epsilon, attention_scale, embedding_scale, output_scale;
    Stack encoder, decoder;
    const Layer *const *source_projections;  // [L]
} Transformer;

// Rows on their way through a stack, and their scratch
typedef struct {
    const Transformer *model;
    int64_t rows;
    float *hidden, *normed, *parts, *mixed, *scratch;
} Pass;

INLINE int64_t widest(const Transformer *model) {
    int64_t most = model->heads * model->head_width;
    most = most > model->inner ? most : model->inner;
    return most > model->width ? most : model->width;
}

EXPORT int64_t pass_floats(const Transformer *model, int64_t rows) {
    Layer deepest = {.depth = widest(model)};
    return rows * (2 * model->width + 4 * widest(model)) + scratch_floats(&deepest, rows);
}

static Pass start_pass(const Transformer *model, int64_t rows, float *memory) {
    float *parts = memory + 2 * rows * model->width, *mixed = parts + 3 * rows * widest(model);
    float *normed = memory + rows * model->width;
    return (Pass){model, rows, memory, normed, parts, mixed, mixed + rows * widest(model)};
}

// -> the normalised rows, which are in `output` unless there is no norm
static float *normed(const Pass *pass, Scaling norm, float *output) {
    if (!norm.weight) return pass->hidden;
    const Transformer *model = pass->model;
    normalise(pass->rows, model->width, pass->hidden, norm.weight, norm.bias, model->epsilon, output);
    return output;
}

static void embed(const Pass *pass, const Stack *stack, int64_t row, int64_t token, int64_t place) {
#pragma clang fp contract(off)  // as torch rounds
    const Transformer *model = pass->model;
    float *to = memcpy(pass->hidden + row * model->width, stack->embedding + token * model->width,
                       model->width * sizeof(float));
    if (!stack->positions) return;
    const float *added = stack->positions + least(place, model->positions - 1) * model->width;
    for (int64_t at = 0; at < model->width; at++) to[at] = to[at] * model->embedding_scale + added[at];
}

static void project(const Pass *pass, const Sublayer *sublayer) {
    float *input = pass->model->is_post_norm ? pass->hidden : normed(pass, sublayer->norm, pass->normed);
    linear(sublayer->projection, pass->rows, input, pass->scratch, pass->parts);
}

static void merge(const Pass *pass, const Sublayer *sublayer) {
    linear(sublayer->output, pass->rows, pass->mixed, pass->scratch, pass->normed);
    for (int64_t at = 0; at < pass->rows * pass->model->width; at++) pass->hidden[at] += pass->normed[at];
    if (pass->model->is_post_norm) normed(pass, sublayer->norm, pass->hidden);
}

static void feed_forward(const Pass *pass, const Sublayer *sublayer) {
    const Transformer *model = pass->model;
    project(pass, sublayer);
    activate(model->activation, pass->rows, model->inner, model->is_gated, pass->parts, pass->mixed);
    merge(pass, sublayer);
}

// The last two of each row's `count` parts go to its place among the slots of `cache` [any,2,H,M,E].
static void keep_keys(const Pass *pass, int64_t count, const int64_t *places, int64_t stride,
                      int64_t capacity, float *cache) {
    int64_t heads = pass->model->heads, width = pass->model->head_width;
    for (int64_t row = 0; row < pass->rows; row++) {
        int64_t group = places[row * stride] / capacity, slot = places[row * stride] % capacity;
        const float *from = pass->parts + (row * count + count - 2) * heads * width;
        for (int64_t head = 0; head < 2 * heads; head++)
            memcpy(cache + ((2 * group * heads + head) * capacity + slot) * width,
                   from + head * width, width * sizeof(float));
    }
}

// The queries are the first of each row's `count` parts.
static void attend_and_merge(const Pass *pass, const Sublayer *sublayer, int64_t count, Attention task) {
    const Transformer *model = pass->model;
    task.rows = pass->rows, task.heads = model->heads, task.width = model->head_width;
    task.query = pass->parts, task.query_stride = count * model->heads * model->head_width;
    task.scale = model->attention_scale, task.output = pass->mixed;
    attend(&task);
    merge(pass, sublayer);
}

// `places` [N] are among the B x S `tokens`, and `bias` is [B,H,S,S] with the given first strides.
// It fills `states` [B,S,D] and `sources` [L,B,2,H,S,E] at those places.
EXPORT void encode(const Transformer *model, int64_t rows, int64_t batch, int64_t length,
                   const int64_t *tokens, const int64_t *places, const float *bias,
                   int64_t sentence_stride, int64_t head_stride, float *memory, float *states,
                   float *sources) {
    const Stack *stack = &model->encoder;
    Pass pass = start_pass(model, rows, memory);
    for (int64_t row = 0; row < rows; row++)
        embed(&pass, stack, row, tokens[places[row]], places[row] % length);
    normed(&pass, stack->first_norm, pass.hidden);
    for (const Sublayer *at = stack->sublayers; at < stack->sublayers + 2 * stack->layers; at += 2) {
        project(&pass, at);
        keep_keys(&pass, 3, places, 1, length, sources);  // which is free until the end
        attend_and_merge(&pass, at, 3, (Attention){
            .capacity = length, .queries = length, .length = length, .keys_values = sources,
            .bias = bias, .bias_strides = {sentence_stride, head_stride, length, 1}, .places = places});
        feed_forward(&pass, at + 1);
    }
    normed(&pass, stack->last_norm, pass.hidden);
    for (int64_t row = 0; row < rows; row++)
        memcpy(states + places[row] * model->width, pass.hidden + row * model->width,
               model->width * sizeof(float));
    for (int64_t layer = 0; layer < model->decoder.layers; layer++) {
        linear(model->source_projections[layer], rows, pass.hidden, pass.scratch, pass.parts);
        keep_keys(&pass, 2, places, 1, length,
                  sources + layer * batch * 2 * model->heads * length * model->head_width);
    }
}

typedef struct {
    int64_t source_length, capacity, reach;
    const float *const *sources;  // [L] of [B,2,H,S,E]
    const float *source_bias;     // [B,S]
    const float *bias;            // [H,reach], for the offsets up to 0
    float *caches;                // [L,2,H,M,E]
} Keys;

// `ancestry` is [N,position+1], and ends with each row's own slot. It writes what the output layer
// reads to `states` [N,D], and the last layer's query of the source to `query` [N,H,E].
// -> whether all tokens have embeddings
EXPORT bool decode(const Transformer *model, const Keys *keys, int64_t rows, int64_t position,
                   int64_t vocabulary, const int64_t *tokens, const int64_t *owners,
                   const int64_t *ancestry, float *memory, float *query, float *states) {
    for (int64_t row = 0; row < rows; row++)
        if (tokens[row] < 0 || tokens[row] >= vocabulary) return false;
    const Stack *stack = &model->decoder;
    int64_t length = position + 1, attended = model->heads * model->head_width;
    Pass pass = start_pass(model, rows, memory);
    for (int64_t row = 0; row < rows; row++) embed(&pass, stack, row, tokens[row], position);
    normed(&pass, stack->first_norm, pass.hidden);
    for (int64_t layer = 0; layer < stack->layers; layer++) {
        const Sublayer *at = stack->sublayers + 3 * layer;
        float *cache = keys->caches + layer * 2 * keys->capacity * attended;
        project(&pass, at);
        keep_keys(&pass, 3, ancestry + position, length, keys->capacity, cache);
        attend_and_merge(&pass, at, 3, (Attention){
            .capacity = keys->capacity, .queries = 1, .length = length, .keys_values = cache,
            .bias = keys->bias + keys->reach - length, .bias_strides = {0, keys->reach, 0, 1},
            .slots = ancestry});
        project(&pass, at + 1);
        if (layer == stack->layers - 1) memcpy(query, pass.parts, rows * attended * sizeof(float));
        attend_and_merge(&pass, at + 1, 1, (Attention){
            .capacity = keys->source_length, .queries = 1, .length = keys->source_length,
            .keys_values = keys->sources[layer], .bias = keys->source_bias,
            .bias_strides = {keys->source_length, 0, 0, 1}, .places = owners});
        feed_forward(&pass, at + 2);
    }
    const float *last = normed(&pass, stack->last_norm, pass.normed);
    for (int64_t at = 0; at < rows * model->width; at++) states[at] = last[at] * model->output_scale;
    return true;
}

// As `extend_ancestry` in kernels/plain.py. `is_used` [capacity] is scratch. -> whether all fit
EXPORT bool extend_ancestry(int64_t rows, int64_t length, const int64_t *old, const int64_t *parents,
                            int64_t capacity, bool *is_used, int64_t *extended) {
    memset(is_used, 0, capacity);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t at = 0; at < length; at++)
            is_used[extended[row * (length + 1) + at] = old[parents[row] * length + at]] = true;
    for (int64_t row = 0, slot = 0; row < rows; row++, slot++) {
        while (slot < capacity && is_used[slot]) slot++;
        if (slot >= capacity) return false;
        extended[row * (length + 1) + length] = slot;
    }
    return true;
}
