// The search of one sentence, as search.c, rules.c and terms.c share it. The Python files in search/
// are its specification, and the tests hold the two to the same results.
//
// Shapes: G groups, K beams of a group, R the length cap, M terms, V vocabulary.
#pragma once
#include <stdbool.h>

#include "simd.h"

#pragma clang fp contract(off)  // as torch rounds

enum { NO_TOKEN = -1, END_STEPS = 3 };
enum { EXACT, PREDICTED, TOP, BEAM, NEVER };  // as StopRule in options.py
// As KINDS in search/compiled.py
enum { MIN_LENGTH, NOT_FIRST, NO_REPEAT, GUARDS, BANS, CHOICES, STOP_TEXTS, MATCHES, AFTER_PREFIX, BOOSTS };

typedef struct { const int64_t *values; int64_t count; } List;

// The numbers and tables are those of the rule's `compiled` method.
typedef struct { int64_t kind, numbers[5]; const void *tables[7]; } Rule;

// What all sentences with one plan share
typedef struct {
    int64_t groups, size, list_size, stop, start_id, end_id, lead, is_cut_at_cap, is_end_free;
    int64_t is_bounded, has_brevity;  // these and the next three are a method's `Formula`
    float base, alpha, reward, prune;
    List forbidden;
    const Rule *rules;
    int64_t rule_count;
    const float *strengths;  // of the Hamming penalty, by step
    int64_t strength_count;
} Settings;

// A hypothesis. Groups that hold the same one share it, and so a row of the model.
typedef struct {
    int32_t *ids;     // [R]
    float *logprobs;  // [R]
    float total;
    int32_t parent;     // its row in the step before
    bool is_overdue;    // it has wanted to end, and so owes nothing but its missing terms
    bool is_held_back;  // since this step
} Path;

typedef struct { float running; int32_t row; } Beam;  // `running` is the total less all penalties
typedef struct { Path path; float score; int32_t length, group; } Finished;
typedef struct { float running, total; int32_t beam, token, bank, rank; } Candidate;

typedef struct {
    Beam *beams;     // [K]
    Finished *list;  // [list_size], best first
    int32_t live, listed, finished, held_back;
    float best_finished;
    bool is_decided, is_complete;
} Group;

typedef struct {
    const Settings *settings;
    int64_t cap;
    List prefix, term_tokens, term_ends, heads, guards, matches;  // the last two hold pairs
    const float *rewards;
    float expected;
    // The search fills in the rest.
    int32_t rows, position, finished, end_steps[END_STEPS];
    bool has_failed;
    Group *groups;       // [G]
    Path *paths, *next;  // [GK] each
    Candidate *candidates;
    int32_t *chosen;
    float *logprobs, *scores;  // [rows,V]: the model's own, and after the rules
} Search;

// Applies the prefix, the cap, the rules and the terms to one row.
void steer(const Search *search, Path *path, float *logprobs, float *scores, int64_t vocabulary);
bool has_soft_rules(const Settings *settings);
bool completes_a_stop_text(const Search *search, const Path *path, int64_t token);

// Fills `progress` [M] with the tokens of each term that the path ends with, or MET.
// -> the fewest tokens that surely meet the rest. The path may be taken to go on with `token`.
enum { MET = -1 };
int64_t term_progress(const Search *search, const Path *path, int64_t token, int32_t *progress);
int64_t term_token(const Search *search, int64_t term, int64_t at);
int64_t allocate(const Search *search, const Group *group, Candidate *candidates, int64_t count,
                 int64_t vocabulary);
int64_t best_extensions(const Search *search, const Beam *beams, int64_t live, int64_t vocabulary,
                        int64_t most, Candidate *best);
