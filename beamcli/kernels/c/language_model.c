// The model of models/language_model.py: reading prompts, a step, and given outputs, in one call each.
//
// Shapes: N rows, L layers, H heads, G groups of heads, P and M slots, E head width, D width.
#include <string.h>

#include "caches.h"
#include "causal.h"
#include "product.h"

#pragma clang fp contract(off)  // as torch rounds

typedef struct {
    Scaling attention_norm, feed_forward_norm, query_norm, key_norm, output_norm, narrowing_norm;
    const Layer *projection, *output, *widening, *narrowing;
    int64_t window;
} Block;

typedef struct {
    int64_t vocabulary, width, heads, groups, head_width, inner, layers, positions, activation, is_gated;
    float epsilon, attention_scale, attention_cap, embedding_scale, logit_cap;
    const float *embedding, *position_table;
    const float *rotations[2];  // without a window and with one: the scale, then E/2 frequencies
    Scaling norm;
    const Block *blocks;
    const int64_t *end_ids;
    int64_t end_count;
} LanguageModel;

// Rows that attend to the same prompts and outputs
typedef struct {
    int64_t rows;
    Keys prompts;  // [L,2,G,P,E]
    float *outputs;  // [any,2,G,M,E], or null for the rows of a prompt
    int64_t capacity, layer_floats;
    const int64_t *slots;  // [rows,slot_stride]
    int64_t slot_stride;
} Run;

typedef struct {
    const LanguageModel *model;
    int64_t rows;
    Run *runs;
    Span *spans;       // [N]
    int64_t *numbers;  // [N]: 0, 1, 2, ...
    float *hidden, *normed, *parts, *mixed, *turns, *keys, *scratch;
} Pass;

INLINE int64_t parts_of(const LanguageModel *model) { return (model->heads + 2 * model->groups) * model->head_width; }
INLINE int64_t kept_of(const LanguageModel *model) { return 2 * model->groups * model->head_width; }

INLINE int64_t widest(const LanguageModel *model) {
    int64_t most = parts_of(model) > model->inner ? parts_of(model) : model->inner;
    return most > model->width ? most : model->width;
}

enum { BOOKKEEPING = sizeof(Run) + sizeof(Span) + sizeof(int64_t) };  // bytes for each row

EXPORT int64_t causal_pass_floats(const LanguageModel *model, int64_t rows) {
    Layer deepest = {.depth = widest(model)};
    int64_t of_row = 2 * model->width + 3 * widest(model) + 2 * model->head_width + kept_of(model);
    return rows * (of_row + BOOKKEEPING / sizeof(float)) + 16 + scratch_floats(&deepest, rows);
}

static Pass start_pass(const LanguageModel *model, int64_t rows, float *memory) {
    Pass pass = {model, rows, (Run *)memory};
    pass.spans = (Span *)(pass.runs + rows), pass.numbers = (int64_t *)(pass.spans + rows);
    pass.hidden = memory + pieces(rows * BOOKKEEPING, 64) * 16;
    pass.normed = pass.hidden + rows * model->width;
    pass.parts = pass.normed + rows * model->width;
    pass.mixed = pass.parts + 2 * rows * widest(model);
    pass.turns = pass.mixed + rows * widest(model);
    pass.keys = pass.turns + 2 * rows * model->head_width;
    pass.scratch = pass.keys + rows * kept_of(model);
    return pass;
}

// The row's span must be set. -> whether the token has an embedding
static bool embed(const Pass *pass, int64_t row, int64_t token) {
    const LanguageModel *model = pass->model;
    if (token < 0 || token >= model->vocabulary) return false;
    Span span = pass->spans[row];
    int64_t width = model->width, half = model->head_width / 2, position = span.shared + span.count + span.written - 1;
    float *hidden = pass->hidden + row * width;
    for (int64_t at = 0; at < width; at++) hidden[at] = model->embedding[token * width + at] * model->embedding_scale;
    for (int64_t at = 0; at < width && model->positions; at++)
        hidden[at] += model->position_table[least(position, model->positions - 1) * width + at];
    for (int kind = 0; kind < 2 && !model->positions; kind++) {
        const float *rotation = model->rotations[kind];
        float *turn = pass->turns + (2 * row + kind) * model->head_width;  // cosines, then sines
        for (int64_t at = 0; at < half; at++) {
            double angle = position * rotation[1 + at];
            turn[at] = cos(angle) * rotation[0], turn[half + at] = sin(angle) * rotation[0];
        }
    }
    return true;
}

INLINE void scale(const Pass *pass, Scaling norm, int64_t rows, int64_t width, const float *input, float *output) {
    if (norm.weight) normalise(rows, width, input, norm.weight, norm.bias, pass->model->epsilon, output);
}

static void turn_parts(const Pass *pass, const Block *block, int64_t row) {
    const LanguageModel *model = pass->model;
    int64_t width = model->head_width, half = width / 2;
    float *query = pass->parts + row * parts_of(model), *keys = query + model->heads * width;
    scale(pass, block->query_norm, model->heads, width, query, query);
    scale(pass, block->key_norm, model->groups, width, keys, keys);
    const float *turn = pass->turns + (2 * row + (block->window > 0)) * width;
    for (float *head = query; head < keys + model->groups * width && !model->positions; head += width)
        for (int64_t at = 0; at < half; at++) {
            float first = head[at], second = head[half + at];
            head[at] = first * turn[at] - second * turn[half + at];
            head[half + at] = second * turn[at] + first * turn[half + at];
        }
}

static void keep_keys(const Pass *pass, const Causal *task, int64_t first) {
    int64_t width = task->width, groups = task->groups;
    for (int64_t row = 0; row < task->rows; row++) {
        const float *from = pass->parts + (first + row) * task->query_stride + task->heads * width;
        Span span = task->spans[row];
        int64_t slot = span.written ? task->slots[row * task->length + span.written - 1] : span.start + span.count - 1;
        float *store = (float *)(span.written ? task->outputs : task->prompts);
        int64_t capacity = span.written ? task->output_capacity : task->prompt_capacity;
        for (int64_t run = 0; run < 2 * groups; run++, from += width) {
            float *to = store + run * capacity * width;
            if (span.written || run >= groups) memcpy(to + slot * width, from, width * sizeof(float));
            else for (int64_t at = 0; at < width; at++) to[(slot / BLOCK * width + at) * BLOCK + slot % BLOCK] = from[at];
        }
    }
}

static void add_product(const Pass *pass, const Layer *layer, Scaling norm) {
    int64_t width = pass->model->width;
    linear(layer, pass->rows, pass->mixed, pass->scratch, pass->normed);
    scale(pass, norm, pass->rows, width, pass->normed, pass->normed);
    for (int64_t at = 0; at < pass->rows * width; at++) pass->hidden[at] += pass->normed[at];
}

// Writes what the output layer reads to `states` [N,D]. Without them, only the keys are wanted.
static int64_t run_layers(const Pass *pass, float *states) {
    const LanguageModel *model = pass->model;
    for (int64_t layer = 0; layer < model->layers; layer++) {
        const Block *block = model->blocks + layer;
        bool is_wanted = states || layer + 1 < model->layers;
        scale(pass, block->attention_norm, pass->rows, model->width, pass->hidden, pass->normed);
        linear(block->projection, pass->rows, pass->normed, pass->scratch, pass->parts);
        for (int64_t row = 0; row < pass->rows; row++) turn_parts(pass, block, row);
        const Run *run = pass->runs;
        for (int64_t first = 0; first < pass->rows; first += run++->rows) {
            Causal task = {
                run->rows, model->heads, model->groups, model->head_width, run->prompts.capacity,
                run->capacity, run->slot_stride, block->window, pass->parts + first * parts_of(model),
                parts_of(model), run->prompts.store + layer * kept_of(model) * run->prompts.capacity,
                run->outputs + layer * run->layer_floats, pass->spans + first, run->slots,
                model->attention_scale, model->attention_cap, pass->mixed + first * model->heads * model->head_width};
            keep_keys(pass, &task, first);
            if (is_wanted) attend_causal(&task);
            if (task.failed) return NO_MEMORY;
        }
        if (!is_wanted) return DONE;
        add_product(pass, block->output, block->output_norm);
        scale(pass, block->feed_forward_norm, pass->rows, model->width, pass->hidden, pass->normed);
        linear(block->widening, pass->rows, pass->normed, pass->scratch, pass->parts);
        activate(model->activation, pass->rows, model->inner, model->is_gated, pass->parts, pass->mixed);
        add_product(pass, block->narrowing, block->narrowing_norm);
    }
    scale(pass, model->norm, pass->rows, model->width, pass->hidden, states);
    return DONE;
}

// Each of `given` [N,4] is a token, the shared length, its run's first slot, and its place in the run.
EXPORT int64_t read_prompts(const LanguageModel *model, int64_t rows, const int64_t *given, float *prompts,
                            int64_t capacity, float *memory) {
    Pass pass = start_pass(model, rows, memory);
    pass.runs[0] = (Run){rows, {prompts, capacity}};
    for (int64_t row = 0; row < rows; row++, given += 4) {
        pass.spans[row] = (Span){given[1], given[2], given[3] + 1, 0};
        if (!embed(&pass, row, given[0])) return NO_EMBEDDING;
    }
    return run_layers(&pass, NULL);
}

// A prompt's last token takes the place of the start token.
static bool embed_output(const Pass *pass, const Sentence *sentence, int64_t row, int64_t token, int64_t position) {
    pass->spans[row] = (Span){sentence->shared, sentence->start, sentence->source.length, position + 1};
    return embed(pass, row, position ? token : sentence->last_token);
}

// These two are as in transformer.c.
EXPORT int64_t causal_read_outputs(const LanguageModel *model, Sentence *const *sentences, int64_t rows,
                                   const int64_t *tokens, const int64_t *lengths, float *memory, float *states) {
    Pass pass = start_pass(model, rows, memory);
    for (int64_t first = 0, index = 0; first < rows; first += lengths[index++]) {
        float *keys = pass.keys + first * model->head_width;  // which each layer overwrites
        pass.runs[index] = (Run){lengths[index], sentences[index]->source, keys, rows, 0, pass.numbers};
        for (int64_t row = first; row < first + lengths[index]; row++)
            if (pass.numbers[row] = row, !embed_output(&pass, sentences[index], row, tokens[row], row - first))
                return NO_EMBEDDING;
    }
    return run_layers(&pass, states);
}

EXPORT int64_t causal_decode(const LanguageModel *model, Sentence *const *sentences, int64_t rows,
                             const int64_t *tokens, const int64_t *parents, const int64_t *owners,
                             const int64_t *positions, float *memory, float *states) {
    Pass pass = start_pass(model, rows, memory);
    Run *run = pass.runs;
    for (int64_t first = 0, end = 0; first < rows; first = end) {
        Sentence *sentence = sentences[owners[first]];
        for (; end < rows && owners[end] == owners[first]; end++)
            if (!embed_output(&pass, sentence, end, tokens[end], positions[end])) return NO_EMBEDDING;
        if (!extend_sentence(sentence, model->layers * 2 * model->groups, model->head_width, end - first,
                             positions[first], parents + first))
            return NO_MEMORY;
        *run++ = (Run){end - first, sentence->source, sentence->cache, sentence->capacity,
                       kept_of(model) * sentence->capacity, sentence->ancestry, positions[first] + 1};
    }
    return run_layers(&pass, states);
}

// Applies any cap. The search knows only the first end token, so that gets the highest of their logits.
EXPORT void finish_logits(const LanguageModel *model, int64_t rows, int64_t width, float *logits) {
    if (model->logit_cap) {
        for (int64_t at = 0; at < rows * width; at++) logits[at] /= model->logit_cap;
        activate(TANH, rows, width, false, logits, logits);
        for (int64_t at = 0; at < rows * width; at++) logits[at] *= model->logit_cap;
    }
    const int64_t *ends = model->end_ids;
    for (float *row = logits; row < logits + rows * width; row += width)
        for (int64_t next = 1; next < model->end_count; next++)
            for (int64_t at = next; at > 0 && row[ends[at - 1]] < row[ends[at]]; at--) {
                float higher = row[ends[at]];
                row[ends[at]] = row[ends[at - 1]], row[ends[at - 1]] = higher;
            }
}
