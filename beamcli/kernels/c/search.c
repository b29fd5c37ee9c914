// A step of each sentence's search: choosing, pruning, ranking and stopping, as search/step.py does.
// Sentences share nothing, so each has its own position and settings, and may join in any step.
#include <stdlib.h>
#include <string.h>

#include "search.h"

enum { RUN = 4 * LANES };

// Puts a candidate into a list that is in order. At a tie, the one that came first stays ahead.
INLINE void offer(Candidate *best, int64_t *count, int64_t most, Candidate candidate) {
    int64_t at = *count < most ? (*count)++ : most - 1;
    for (; at > 0 && best[at - 1].running < candidate.running; at--) best[at] = best[at - 1];
    best[at] = candidate;
}

// -> how many of the top `most` there are
int64_t best_extensions(const Search *search, const Beam *beams, int64_t live, int64_t vocabulary,
                        int64_t most, Candidate *best) {
    int64_t count = 0;
    float floor = -INFINITY;
    for (int32_t beam = 0; beam < live; beam++) {
        const float *row = search->scores + beams[beam].row * vocabulary;
        float running = beams[beam].running;
        for (int64_t start = 0; start < vocabulary; start += RUN) {
            if (vocabulary - start >= RUN) {
                const floats *run = (const floats *)(row + start);
                floats highest = greater(greater(run[0], run[1]), greater(run[2], run[3]));
                if (!__builtin_reduce_or(highest + running > floor)) continue;
            }
            for (int32_t token = start; token < least(start + RUN, vocabulary); token++) {
                if (!(running + row[token] > floor)) continue;
                offer(best, &count, most, (Candidate){running + row[token], 0, beam, token});
                if (count == most) floor = best[most - 1].running;
            }
        }
    }
    return count;
}

// The group's best candidates, under the penalty for the `earlier` tokens of other groups
static int64_t penalised_choice(const Search *search, const Group *group, int64_t earlier, int64_t vocabulary) {
    const Settings *settings = search->settings;
    const int32_t *chosen = search->chosen;  // each token, and how many beams have taken it
    float strength = settings->strengths[least(search->position, settings->strength_count - 1)];
    float *saved = (float *)search->chosen + 4 * settings->groups * settings->size;
    for (int64_t beam = 0; beam < group->live; beam++)
        for (int64_t at = 0; at < earlier; at++) {
            float *score = search->scores + group->beams[beam].row * vocabulary + chosen[2 * at];
            saved[beam * earlier + at] = *score, *score -= chosen[2 * at + 1] * strength;
        }
    Candidate *best = search->candidates;
    int64_t count = best_extensions(search, group->beams, group->live, vocabulary, 2 * settings->size, best);
    if (search->term_ends.count && settings->size > 1) count = allocate(search, group, best, count, vocabulary);
    for (int64_t beam = 0; beam < group->live; beam++)
        for (int64_t at = 0; at < earlier; at++)
            search->scores[group->beams[beam].row * vocabulary + chosen[2 * at]] = saved[beam * earlier + at];
    return count;
}

// Each bank of required terms is pruned apart. -> how many are left
static int64_t pruned(const Search *search, const Group *group, int64_t count, int64_t vocabulary) {
    Candidate *best = search->candidates;
    float rivals[search->term_tokens.count + 1];
    for (int64_t bank = 0; bank <= search->term_tokens.count; bank++) rivals[bank] = group->best_finished;
    for (Candidate *at = best; at < best + count; at++) {
        int64_t row = group->beams[at->beam].row;
        at->total = search->paths[row].total + search->scores[row * vocabulary + at->token];
        rivals[at->bank] = fmaxf(rivals[at->bank], at->total);
    }
    int64_t kept = 0;
    for (int64_t at = 0; at < count; at++)
        if (!(best[at].total < rivals[best[at].bank] - search->settings->prune)) best[kept++] = best[at];
    return kept;
}

// Notes the tokens that finish or survive, for the later groups. -> how many differ so far
static int64_t note_choice(const Search *search, int64_t count, int64_t earlier) {
    int64_t size = search->settings->size, going = 0;
    for (int64_t rank = 0; rank < count; rank++) {
        int32_t token = search->candidates[rank].token, *entry = search->chosen;
        bool survives = size > 1 && token != search->settings->end_id && ++going <= size;
        if (rank >= size && !survives) continue;
        while (entry < search->chosen + 2 * earlier && *entry != token) entry += 2;
        if (entry == search->chosen + 2 * earlier) entry[0] = token, entry[1] = 0, earlier++;
        entry[1]++;
    }
    return earlier;
}

// As `Formula.score` in search/methods.py
static float score_of(const Search *search, float total, float length) {
    const Settings *settings = search->settings;
    float divisor = pow((settings->base + (double)length) / (settings->base + 1), settings->alpha);
    float offset = settings->reward * (settings->is_bounded ? fminf(length, search->expected) : length);
    if (settings->has_brevity) offset += fminf(1 - search->expected / length, 0);
    return total / divisor + offset;
}

static void extend(const Search *search, Path *path, int64_t row, Candidate last, int64_t vocabulary) {
    const Path *parent = search->paths + row;
    int64_t length = search->position;
    memcpy(path->ids, parent->ids, length * sizeof(int32_t));
    memcpy(path->logprobs, parent->logprobs, length * sizeof(float));
    path->ids[length] = last.token, path->logprobs[length] = search->logprobs[row * vocabulary + last.token];
    path->total = last.total, path->parent = row, path->is_overdue = parent->is_overdue, path->is_held_back = false;
}

// Once the stop rule has fired, the first entry of a lone group stays first.
static void finish(Search *search, Group *group, int64_t row, Candidate last, int64_t vocabulary) {
    const Settings *settings = search->settings;
    int32_t length = search->position + 1, at = group->listed;
    float score = score_of(search, last.total, length);
    group->best_finished = fmaxf(group->best_finished, last.total), group->finished++;
    if (search->finished < END_STEPS) search->end_steps[search->finished++] = length;
    while (at > (group->is_decided && settings->groups == 1) && group->list[at - 1].score < score) at--;
    if (at >= settings->list_size) return;
    group->listed = least(group->listed + 1, settings->list_size);
    Finished entry = {group->list[group->listed - 1].path, score, length, group - search->groups};
    memmove(group->list + at + 1, group->list + at, (group->listed - 1 - at) * sizeof(Finished));
    extend(search, &entry.path, row, last, vocabulary);
    group->list[at] = entry;
}

// As `Ranker.observe`, but for the wait for later groups. `best` is the survivors' highest total.
static bool may_stop(const Search *search, Group *group, float best, bool top_ends, int64_t held_back) {
    const Settings *settings = search->settings;
    if (!group->listed || settings->size == 1) return group->listed;
    float next = search->position + 2;
    float horizon = settings->stop == PREDICTED ? fmaxf(search->expected, next) : search->cap;
    float bound = fmaxf(score_of(search, best, next), score_of(search, best, horizon));
    bool is_beaten = bound <= group->list[0].score;
    bool fires[] = {[EXACT] = is_beaten, [PREDICTED] = is_beaten, [TOP] = top_ends,
                    [BEAM] = group->finished + group->held_back >= settings->size, [NEVER] = false};
    group->is_decided |= fires[settings->stop], group->held_back += held_back;
    if (group->listed < settings->list_size) return false;
    return settings->stop == EXACT ? bound <= group->list[settings->list_size - 1].score : group->is_decided;
}

// An end among the top K candidates finishes, and the best K others survive.
// -> how many survive. They are written to `survivors`, each with its parent's row as its beam.
static int64_t settle(Search *search, Group *group, int64_t count, Candidate *survivors, int64_t vocabulary) {
    const Settings *settings = search->settings;
    int64_t live = 0, held_back = 0;
    float best = -INFINITY;
    bool top_ends = false;
    for (int64_t beam = 0; beam < group->live; beam++) held_back += search->paths[group->beams[beam].row].is_held_back;
    for (int64_t rank = 0; rank < count; rank++) {
        Candidate next = search->candidates[rank];
        next.beam = group->beams[next.beam].row;
        bool ends = next.token == settings->end_id || search->position + 1 >= search->cap ||
                    completes_a_stop_text(search, search->paths + next.beam, next.token);
        top_ends |= ends && rank == 0;
        if (ends && rank < settings->size) finish(search, group, next.beam, next, vocabulary);
        if (!ends && live < settings->size) survivors[live++] = next, best = fmaxf(best, next.total);
    }
    group->is_complete = !live || may_stop(search, group, best, top_ends, held_back);
    return live;
}

// Makes the survivors the beams. Equal ones share a row.
static void follow(Search *search, const Candidate *survivors, int64_t vocabulary) {
    const Settings *settings = search->settings;
    bool must_wait = false;  // to stay exact, a group goes on penalising until the later ones are final
    for (Group *group = search->groups + settings->groups - 1; group >= search->groups; group--) {
        if (group->is_complete && !must_wait) group->live = 0;
        must_wait |= !group->is_complete && settings->stop == EXACT && settings->size > 1;
    }
    int32_t rows = 0;
    for (Group *group = search->groups; group < search->groups + settings->groups; group++, survivors += settings->size)
        for (int64_t beam = 0, earlier = rows; beam < group->live; beam++) {
            Candidate next = survivors[beam];
            int32_t row = 0;
            while (row < earlier && (search->next[row].parent != next.beam ||
                                     search->next[row].ids[search->position] != next.token))
                row++;
            if (row == earlier) extend(search, search->next + (row = rows++), next.beam, next, vocabulary);
            group->beams[beam] = (Beam){next.running, row};
        }
    Path *old = search->paths;
    search->paths = search->next, search->next = old, search->rows = rows, search->position++;
}

INLINE bool is_within(List tokens, int64_t stride, int64_t vocabulary) {
    for (int64_t at = 0; at < tokens.count; at += stride)
        if (tokens.values[at] >= vocabulary) return false;
    return true;
}

INLINE int64_t most_candidates(const Search *search) { return search->settings->size * (3 + search->term_ends.count); }

static void advance_one(Search *search, int64_t vocabulary) {
    const Settings *settings = search->settings;
    bool is_soft = has_soft_rules(settings);
    search->scores = is_soft ? malloc(search->rows * vocabulary * sizeof(float)) : search->logprobs;
    search->has_failed = !search->scores || settings->end_id >= vocabulary;
    if (!search->position)
        search->has_failed |= !is_within(search->prefix, 1, vocabulary) || !is_within(search->matches, 2, vocabulary) ||
                              !is_within(search->term_tokens, 1, vocabulary);
    for (int64_t row = 0; row < search->rows && !search->has_failed; row++) {
        search->has_failed = isnan(search->logprobs[row * vocabulary]);  // one NaN spreads over its row
        steer(search, search->paths + row, search->logprobs + row * vocabulary, search->scores + row * vocabulary, vocabulary);
    }
    Candidate *survivors = search->candidates + most_candidates(search);  // [G,K]
    for (int64_t index = 0, earlier = 0; index < settings->groups; index++) {
        Group *group = search->groups + index;
        if (search->has_failed) group->live = 0;
        int64_t count = pruned(search, group, penalised_choice(search, group, earlier, vocabulary), vocabulary);
        if (index + 1 < settings->groups) earlier = note_choice(search, count, earlier);
        group->live = settle(search, group, count, survivors + index * settings->size, vocabulary);
    }
    follow(search, survivors, vocabulary);
    if (is_soft) free(search->scores);
}

typedef struct { Search *const *searches; int64_t vocabulary; } Step;

static void advance_each(int64_t begin, int64_t end, void *task) {
    const Step *step = task;
    for (int64_t index = begin; index < end; index++)
        if (step->searches[index]->rows) advance_one(step->searches[index], step->vocabulary);
}

// Takes the model's step [rows of all searches,V], which it may overwrite.
EXPORT void advance(Search *const *searches, int64_t count, float *logprobs, int64_t vocabulary) {
    for (int64_t index = 0; index < count; logprobs += searches[index++]->rows * vocabulary)
        searches[index]->logprobs = logprobs;
    share_out(count, vocabulary, advance_each, &(Step){searches, vocabulary});
}

// Writes the `Rows` of models/stepping.py, unless `tokens` is null. -> how many they are
EXPORT int64_t lay_out(Search *const *searches, int64_t count, int64_t *tokens, int64_t *parents,
                       int64_t *owners, int64_t *positions) {
    int64_t row = 0;
    for (int64_t index = 0; index < count; index++) {
        const Search *search = searches[index];
        for (const Path *path = search->paths; path < search->paths + search->rows; path++, row++) {
            if (!tokens) continue;
            tokens[row] = search->position ? path->ids[search->position - 1] : search->settings->start_id;
            parents[row] = path->parent, owners[row] = index;
            positions[row] = search->settings->lead + search->position;
        }
    }
    return row;
}

// Lays the search's state out in `memory`, which must be zeros, unless that is null. -> its bytes
EXPORT int64_t start_search(Search *search, char *memory) {
    const Settings *settings = search->settings;
    int64_t used = 0, beams = settings->groups * settings->size;
#define TAKE(type, count) (used += pieces((count) * sizeof(type), 8) * 8, (type *)((uintptr_t)memory + used - pieces((count) * sizeof(type), 8) * 8))
    search->groups = TAKE(Group, settings->groups);
    search->paths = TAKE(Path, 2 * beams), search->next = search->paths + beams;
    search->candidates = TAKE(Candidate, most_candidates(search) + beams);
    search->chosen = TAKE(int32_t, (settings->groups > 1) * 2 * beams * (2 + settings->size));
    Finished *lists = TAKE(Finished, settings->groups * settings->list_size);
    Beam *all_beams = TAKE(Beam, beams);
    for (int64_t at = 0; at < 2 * beams + settings->groups * settings->list_size; at++) {
        Path path = {TAKE(int32_t, search->cap), NULL};
        path.logprobs = TAKE(float, search->cap);
        if (memory) *(at < 2 * beams ? search->paths + at : &lists[at - 2 * beams].path) = path;
    }
    for (int64_t at = 0; at < settings->groups && memory; at++)
        search->groups[at] = (Group){all_beams + at * settings->size, lists + at * settings->list_size, 1,
                                     .best_finished = -INFINITY};
    search->rows = 1;
    return used;
}
