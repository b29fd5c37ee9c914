// The Transformer of models/transformer.py: the encoder, a step of the decoder, and the decoder on
// given outputs, in one call each. No row is padding, and each has its own sentence and position.
//
// Shapes: N rows, L layers, H heads, M slots, E head width, D width.
#include <string.h>

#include "caches.h"
#include "causal.h"
#include "product.h"

typedef struct { Scaling norm; const Layer *projection, *output; } Sublayer;

typedef struct {
    int64_t layers, vocabulary;
    const Sublayer *sublayers;  // each layer's attention, any cross-attention, and feed-forward
    const float *embedding;     // [vocabulary,D]
    const float *positions, *bias;  // [any,D], or else the attention's bias
    Scaling first_norm, last_norm;
} Stack;

typedef struct {
    int64_t width, heads, head_width, inner, positions, reach, activation, is_gated, is_post_norm;
    float epsilon, attention_scale, embedding_scale, output_scale;
    Stack encoder, decoder;
    const Layer *const *source_projections;  // [L]
    // As sound is. They are encoded one at a time, and their keys lie in blocks, for causal.c.
    int64_t has_long_sources;
} Transformer;

// Rows on their way through a stack, and their scratch
typedef struct {
    const Transformer *model;
    int64_t rows;
    Keys *own, *source;  // [N] each
    float *hidden, *normed, *parts, *mixed, *keys, *scratch;
    float *weights;  // on the source, [layers from `first_shown`,N,H,weight_stride], if they are wanted
    int64_t weight_stride, first_shown;
    bool has_failed;
} Pass;

INLINE int64_t attended(const Transformer *model) { return model->heads * model->head_width; }

INLINE int64_t widest(const Transformer *model) {
    int64_t most = attended(model) > model->inner ? attended(model) : model->inner;
    return most > model->width ? most : model->width;
}

EXPORT int64_t pass_floats(const Transformer *model, int64_t rows) {
    Layer deepest = {.depth = widest(model)};
    int64_t of_row = 2 * model->width + 4 * widest(model) + 2 * attended(model);
    return rows * (of_row + 2 * sizeof(Keys) / sizeof(float)) + 16 + scratch_floats(&deepest, rows);
}

static Pass start_pass(const Transformer *model, int64_t rows, float *memory) {
    Pass pass = {model, rows, (Keys *)memory, (Keys *)memory + rows};
    pass.hidden = memory + pieces(2 * rows * sizeof(Keys), 64) * 16;
    pass.normed = pass.hidden + rows * model->width;
    pass.parts = pass.normed + rows * model->width;
    pass.mixed = pass.parts + 3 * rows * widest(model);
    pass.keys = pass.mixed + rows * widest(model);
    pass.scratch = pass.keys + 2 * rows * attended(model);
    return pass;
}

// -> the normalised rows, which are in `output` unless there is no norm
static float *normed(const Pass *pass, Scaling norm, float *output) {
    if (!norm.weight) return pass->hidden;
    const Transformer *model = pass->model;
    normalise(pass->rows, model->width, pass->hidden, norm.weight, norm.bias, model->epsilon, output);
    return output;
}

// -> whether all tokens have embeddings
static bool embed(const Pass *pass, const Stack *stack, const int64_t *tokens) {
#pragma clang fp contract(off)  // as torch rounds
    const Transformer *model = pass->model;
    int64_t width = model->width;
    for (int64_t row = 0; row < pass->rows; row++) {
        if (tokens[row] < 0 || tokens[row] >= stack->vocabulary) return false;
        float *to = memcpy(pass->hidden + row * width, stack->embedding + tokens[row] * width, width * sizeof(float));
        if (!stack->positions) continue;
        const float *added = stack->positions + least(pass->own[row].position, model->positions - 1) * width;
        for (int64_t at = 0; at < width; at++) to[at] = to[at] * model->embedding_scale + added[at];
    }
    normed(pass, stack->first_norm, pass->hidden);
    return true;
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

// The last two of each row's `count` parts go to the row's own slot.
static void keep_keys(const Pass *pass, int64_t count, int64_t layer, bool in_blocks) {
    int64_t heads = pass->model->heads, width = pass->model->head_width;
    for (int64_t row = 0; row < pass->rows; row++) {
        Keys keys = pass->own[row];
        int64_t slot = keys.slots ? keys.slots[keys.position] : keys.position;
        const float *from = pass->parts + (row * count + count - 2) * heads * width;
        for (int64_t head = 0; head < 2 * heads; head++, from += width) {
            float *to = keys.store + (2 * layer * heads + head) * keys.capacity * width;
            if (!in_blocks || head >= heads) memcpy(to + slot * width, from, width * sizeof(float));
            else for (int64_t at = 0; at < width; at++) to[(slot / BLOCK * width + at) * BLOCK + slot % BLOCK] = from[at];
        }
    }
}

// Each run of rows that attend to one source reads its keys once for several of them.
static void attend_in_blocks(Pass *pass, const Attention *task) {
    for (int64_t first = 0, end = 0; first < task->rows; first = end) {
        Keys keys = task->keys[first];
        while (end < task->rows && task->keys[end].store == keys.store) end++;
        Span spans[end - first];
        for (int64_t row = 0; row < end - first; row++) spans[row] = (Span){keys.length};
        Causal run = {
            end - first, task->heads, task->heads, task->width, keys.capacity,
            .query = task->query + first * task->query_stride, .query_stride = task->query_stride,
            .prompts = keys.store + 2 * task->layer * task->heads * keys.capacity * task->width,
            .spans = spans, .scale = task->scale, .output = task->output + first * task->heads * task->width,
            .weights = task->weights ? task->weights + first * task->heads * task->weight_stride : NULL,
            .weight_stride = task->weight_stride};
        attend_causal(&run);
        pass->has_failed |= run.failed;
    }
}

// The queries are the first of each row's `count` parts.
static void attend_and_merge(Pass *pass, const Sublayer *sublayer, int64_t count, bool in_blocks, Attention task) {
    const Transformer *model = pass->model;
    task.rows = pass->rows, task.heads = model->heads, task.width = model->head_width;
    task.query = pass->parts, task.query_stride = count * attended(model), task.reach = model->reach;
    task.scale = model->attention_scale, task.output = pass->mixed;
    in_blocks ? attend_in_blocks(pass, &task) : attend(&task);
    merge(pass, sublayer);
}

static void attend_to_own(Pass *pass, const Stack *stack, const Sublayer *sublayer, int64_t layer) {
    bool in_blocks = pass->model->has_long_sources && stack == &pass->model->encoder;
    project(pass, sublayer);
    keep_keys(pass, 3, layer, in_blocks);
    attend_and_merge(pass, sublayer, 3, in_blocks, (Attention){.keys = pass->own, .layer = layer, .bias = stack->bias});
}

// The rows are whole sequences of these lengths, one after the other.
static void lay_out_sequences(const Pass *pass, const int64_t *lengths, float *store, int64_t capacity, bool is_causal) {
    for (int64_t first = 0; first < pass->rows; first += *lengths++)
        for (int64_t at = 0; at < *lengths; at++)
            pass->own[first + at] = (Keys){store + first * pass->model->head_width, capacity,
                                           is_causal ? at + 1 : *lengths, at};
}

// Fills `states` [N,D], and `sources` [L,2,H,capacity,E] for the decoder to attend to. Without `tokens`,
// it starts from the vectors in `states`.
EXPORT int64_t encode(const Transformer *model, int64_t rows, const int64_t *tokens, const int64_t *lengths,
                      float *memory, float *states, float *sources, int64_t capacity) {
    const Stack *stack = &model->encoder;
    Pass pass = start_pass(model, rows, memory);
    lay_out_sequences(&pass, lengths, sources, capacity, false);  // which is free until the end
    if (!tokens) memcpy(pass.hidden, states, rows * model->width * sizeof(float));
    else if (!embed(&pass, stack, tokens)) return NO_EMBEDDING;
    for (const Sublayer *at = stack->sublayers; at < stack->sublayers + 2 * stack->layers; at += 2) {
        attend_to_own(&pass, stack, at, 0);
        feed_forward(&pass, at + 1);
    }
    memcpy(states, normed(&pass, stack->last_norm, pass.hidden), rows * model->width * sizeof(float));
    for (int64_t layer = 0; layer < model->decoder.layers; layer++) {
        linear(model->source_projections[layer], rows, states, pass.scratch, pass.parts);
        keep_keys(&pass, 2, layer, model->has_long_sources);
    }
    return pass.has_failed ? NO_MEMORY : DONE;
}

// Its first `layers`. Writes what the output layer reads to any `states` [N,D].
static int64_t run_decoder(Pass *pass, const int64_t *tokens, bool is_cached, int64_t layers, float *states) {
    const Transformer *model = pass->model;
    const Stack *stack = &model->decoder;
    if (!embed(pass, stack, tokens)) return NO_EMBEDDING;
    for (int64_t layer = 0; layer < layers; layer++) {
        const Sublayer *at = stack->sublayers + 3 * layer;
        int64_t shown = (layer - pass->first_shown) * pass->rows * model->heads * pass->weight_stride;
        attend_to_own(pass, stack, at, is_cached ? layer : 0);
        project(pass, at + 1);
        attend_and_merge(pass, at + 1, 1, model->has_long_sources, (Attention){
            .keys = pass->source, .layer = layer, .weight_stride = pass->weight_stride,
            .weights = pass->weights && shown >= 0 ? pass->weights + shown : NULL});
        if (pass->has_failed) return NO_MEMORY;
        if (!states && layer == layers - 1) return DONE;
        feed_forward(pass, at + 2);
    }
    const float *last = normed(pass, stack->last_norm, pass->normed);
    for (int64_t at = 0; at < pass->rows * model->width; at++) states[at] = last[at] * model->output_scale;
    return DONE;
}

// For all steps at once, of an output of each of the sentences
static Pass start_outputs(const Transformer *model, Sentence *const *sentences, int64_t rows,
                          const int64_t *lengths, float *memory) {
    Pass pass = start_pass(model, rows, memory);
    lay_out_sequences(&pass, lengths, pass.keys, rows, true);
    for (int64_t row = 0, index = -1; row < rows; row++)
        pass.source[row] = sentences[index += !pass.own[row].position]->source;
    return pass;
}

EXPORT int64_t read_outputs(const Transformer *model, Sentence *const *sentences, int64_t rows,
                            const int64_t *tokens, const int64_t *lengths, float *memory, float *states) {
    Pass pass = start_outputs(model, sentences, rows, lengths, memory);
    return run_decoder(&pass, tokens, false, model->decoder.layers, states);
}

// Fills `weights` [layers,N,H,weight_stride], and runs no later layer.
EXPORT int64_t read_attention(const Transformer *model, Sentence *const *sentences, int64_t rows,
                              const int64_t *tokens, const int64_t *lengths, float *memory,
                              float *weights, int64_t weight_stride, int64_t layers) {
    Pass pass = start_outputs(model, sentences, rows, lengths, memory);
    pass.weights = weights, pass.weight_stride = weight_stride;
    return run_decoder(&pass, tokens, false, layers, NULL);
}

// One step of the `Rows` of models/stepping.py.
EXPORT int64_t decode(const Transformer *model, Sentence *const *sentences, int64_t rows,
                      const int64_t *tokens, const int64_t *parents, const int64_t *owners,
                      const int64_t *positions, float *memory, float *states, float *weights,
                      int64_t weight_stride) {
    Pass pass = start_pass(model, rows, memory);
    pass.weights = weights, pass.weight_stride = weight_stride, pass.first_shown = model->decoder.layers - 1;
    for (int64_t first = 0, end = 0; first < rows; first = end) {
        Sentence *sentence = sentences[owners[first]];
        while (end < rows && owners[end] == owners[first]) pass.source[end++] = sentence->source;
        int64_t runs = model->decoder.layers * 2 * model->heads, length = positions[first] + 1;
        if (!extend_sentence(sentence, runs, model->head_width, end - first, length - 1, parents + first))
            return NO_MEMORY;
        for (int64_t row = first; row < end; row++)
            pass.own[row] = (Keys){sentence->cache, sentence->capacity, length, length - 1,
                                   sentence->ancestry + (row - first) * length};
    }
    return run_decoder(&pass, tokens, true, model->decoder.layers, states);
}

// [count,D] -> [D]
EXPORT void mean_of(const float *states, int64_t count, int64_t width, float *mean) {
    for (int64_t at = 0; at < width; at++) mean[at] = 0;
    for (int64_t row = 0; row < count; row++)
        for (int64_t at = 0; at < width; at++) mean[at] += states[row * width + at];
    for (int64_t at = 0; at < width; at++) mean[at] /= count;
}
