// A step of a plain beam search: choosing, pruning, ranking and stopping, as search/step.py does.
//
// Shapes: B sentences, K beams, N rows, R room for an output's tokens, P entries of a list.
#include <stdbool.h>
#include <string.h>

#include "simd.h"

enum { EXACT, PREDICTED, TOP, BEAM, NEVER };  // as StopRule in options.py
enum { END_STEPS = 3, RUN = 4 * LANES };

typedef struct { int32_t before, token; float logprob; } Node;  // `before` is -1 at the start
typedef struct { float total; int32_t node, parent; } Beam;     // `parent` is its last row
typedef struct { float total, logprob; int32_t beam, token; } Candidate;
typedef struct { float score, total; int32_t node, length; } Finished;

typedef struct {
    int32_t cap, live, first_row, nodes, finished, listed, end_steps[END_STEPS];
    float expected, best_finished;
    bool is_decided, has_failed;
} Sentence;

typedef struct {
    int64_t batch, beam, list_size, room, stop, end_id, is_cut_at_cap, forbidden_count;
    float prune;
    const int64_t *forbidden;
    // [B,R+2]: a score is a total / divisor + offset, by length. Length 0 stands for the expected.
    const float *divisors, *offsets;
    Sentence *sentences;  // [B]
    Beam *beams;          // [B,K]
    Finished *lists;      // [B,P]
    Node *nodes;          // [B,2KR]
    int64_t *tokens, *parents, *owners;  // [BK]: the next step's rows
    int64_t length, vocabulary;
    float *logprobs;  // [N,vocabulary]
} Search;

// Puts a candidate into a list that is in order. At a tie, the one that came first stays ahead.
INLINE void offer(Candidate *best, int64_t *count, int64_t most, Candidate candidate) {
    int64_t at = *count < most ? (*count)++ : most - 1;
    for (; at > 0 && best[at - 1].total < candidate.total; at--) best[at] = best[at - 1];
    best[at] = candidate;
}

// -> how many of the top 2K there are
static int64_t choose(const Search *search, Sentence *sentence, const Beam *beams, Candidate *best) {
    int64_t count = 0, most = 2 * search->beam, width = search->vocabulary;
    bool must_end = search->length == sentence->cap && !search->is_cut_at_cap;
    float floor = -INFINITY;
    for (int32_t beam = 0; beam < sentence->live; beam++) {
        float *row = search->logprobs + (sentence->first_row + beam) * width, total = beams[beam].total;
        sentence->has_failed |= isnan(row[0]);  // one NaN or infinite logit spreads over its row
        for (int64_t at = 0; at < search->forbidden_count; at++) row[search->forbidden[at]] = -INFINITY;
        int64_t last = must_end ? search->end_id + 1 : width;
        for (int64_t start = must_end ? search->end_id : 0; start < last; start += RUN) {
            if (last - start >= RUN) {
                const floats *run = (const floats *)(row + start);
                floats highest = greater(greater(run[0], run[1]), greater(run[2], run[3]));
                if (!__builtin_reduce_or(highest + total > floor)) continue;
            }
            for (int32_t token = start; token < least(start + RUN, last); token++) {
                if (!(total + row[token] > floor)) continue;
                offer(best, &count, most, (Candidate){total + row[token], row[token], beam, token});
                if (count == most) floor = best[most - 1].total;
            }
        }
    }
    if (count == 0) return 0;
    floor = fmaxf(best[0].total, sentence->best_finished) - search->prune;
    while (count > 0 && best[count - 1].total < floor) count--;
    return count;
}

INLINE float score_of(const Search *search, int64_t index, float total, int64_t length) {
    int64_t at = index * (search->room + 2) + length;
    return total / search->divisors[at] + search->offsets[at];
}

// Once the stop rule has fired, the first entry stays first.
static void finish(const Search *search, Sentence *sentence, Finished *list, Finished entry) {
    sentence->best_finished = fmaxf(sentence->best_finished, entry.total);
    if (sentence->finished < END_STEPS) sentence->end_steps[sentence->finished] = entry.length;
    sentence->finished++;
    int64_t at = sentence->listed;
    while (at > sentence->is_decided && list[at - 1].score < entry.score) at--;
    if (at >= search->list_size) return;
    sentence->listed = least(sentence->listed + 1, search->list_size);
    memmove(list + at + 1, list + at, (sentence->listed - 1 - at) * sizeof(Finished));
    list[at] = entry;
}

// As `Ranker.observe`
static bool may_stop(const Search *search, int64_t index, bool top_ends) {
    Sentence *sentence = search->sentences + index;
    if (sentence->listed == 0) return false;
    const Finished *list = search->lists + index * search->list_size;
    int64_t next = search->length + 1, horizon = sentence->cap;
    if (search->stop == PREDICTED) horizon = sentence->expected > next ? 0 : next;
    float best = search->beams[index * search->beam].total;
    float bound = fmaxf(score_of(search, index, best, next), score_of(search, index, best, horizon));
    bool fires[] = {
        [EXACT] = bound <= list[0].score, [PREDICTED] = bound <= list[0].score, [TOP] = top_ends,
        [BEAM] = sentence->finished >= search->beam, [NEVER] = false};
    sentence->is_decided |= fires[search->stop];
    if (sentence->listed < search->list_size) return false;
    if (search->stop == EXACT) return search->beam == 1 || bound <= list[search->list_size - 1].score;
    return search->beam == 1 || sentence->is_decided;
}

static void advance_sentences(int64_t begin, int64_t end, void *task) {
    const Search *search = task;
    Candidate best[2 * search->beam];
    Beam old[search->beam];
    for (int64_t index = begin; index < end; index++) {
        Sentence *sentence = search->sentences + index;
        Beam *beams = search->beams + index * search->beam;
        Node *nodes = search->nodes + index * 2 * search->beam * search->room;
        if (!sentence->live) continue;
        memcpy(old, beams, sentence->live * sizeof(Beam));
        int64_t count = choose(search, sentence, old, best);
        bool top_ends = false;
        sentence->live = 0;
        for (int64_t rank = 0; rank < count; rank++) {
            Candidate next = best[rank];
            bool ends = next.token == search->end_id || search->length >= sentence->cap;
            if (ends ? rank >= search->beam : sentence->live == search->beam) continue;
            int32_t node = sentence->nodes++;
            nodes[node] = (Node){old[next.beam].node, next.token, next.logprob};
            top_ends |= ends && rank == 0;
            if (ends) {
                float score = score_of(search, index, next.total, search->length);
                finish(search, sentence, search->lists + index * search->list_size,
                       (Finished){score, next.total, node, search->length});
            } else {
                beams[sentence->live++] = (Beam){next.total, node, sentence->first_row + next.beam};
            }
        }
        if (sentence->has_failed || may_stop(search, index, top_ends)) sentence->live = 0;
    }
}

// Takes the model's step, and lays out the rows of the next. -> how many they are
EXPORT int64_t advance(Search *search, float *logprobs, int64_t vocabulary) {
    search->logprobs = logprobs, search->vocabulary = vocabulary, search->length++;
    share_out(search->batch, vocabulary, advance_sentences, search);
    int64_t row = 0;
    for (int64_t index = 0; index < search->batch; index++) {
        Sentence *sentence = search->sentences + index;
        const Node *nodes = search->nodes + index * 2 * search->beam * search->room;
        sentence->first_row = row;
        for (int64_t at = 0; at < sentence->live; at++, row++) {
            Beam beam = search->beams[index * search->beam + at];
            search->tokens[row] = nodes[beam.node].token;
            search->parents[row] = beam.parent, search->owners[row] = index;
        }
    }
    return row;
}

// Writes the tokens and log-probabilities of an entry of a sentence's list.
EXPORT void trace(const Search *search, int64_t index, const Finished *entry, int32_t *tokens,
                  float *logprobs) {
    const Node *nodes = search->nodes + index * 2 * search->beam * search->room;
    for (int32_t at = entry->length - 1, node = entry->node; at >= 0; at--, node = nodes[node].before)
        tokens[at] = nodes[node].token, logprobs[at] = nodes[node].logprob;
}
