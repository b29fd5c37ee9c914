// Required terms, as search/terms.py has them.
#include <string.h>

#include "search.h"

INLINE int64_t start_of(const Search *search, int64_t term) { return term ? search->term_ends.values[term - 1] : 0; }

int64_t term_token(const Search *search, int64_t term, int64_t at) {
    return search->term_tokens.values[start_of(search, term) + at];
}

// Whether the first `end` tokens of `ids` end with the term's first `count`
INLINE bool ends_with(const int32_t *ids, int64_t end, const int64_t *term, int64_t count) {
    for (int64_t at = 0; at < count; at++)
        if (ids[end - count + at] != term[at]) return false;
    return true;
}

int64_t term_progress(const Search *search, const Path *path, int64_t token, int32_t *progress) {
    int64_t count = search->term_ends.count, length = search->position, owed = 0, furthest = 0;
    const int64_t *heads = search->heads.values;
    if (token != NO_TOKEN) path->ids[length++] = token;  // there is room, and nothing else reads it
    memset(progress, 0, count * sizeof(int32_t));
    for (int64_t term = 0; term < count; term++) {
        const int64_t *tokens = search->term_tokens.values + start_of(search, term);
        int64_t size = search->term_ends.values[term] - start_of(search, term);
        for (int64_t end = size; end <= length; end++)
            if (ends_with(path->ids, end, tokens, size)) progress[heads[term]] = MET;
    }
    for (int64_t term = 0; term < count; term++) {
        if (progress[heads[term]] == MET) {
            progress[term] = MET;
            continue;
        }
        const int64_t *tokens = search->term_tokens.values + start_of(search, term);
        int64_t size = search->term_ends.values[term] - start_of(search, term), begun = least(size, length);
        while (!ends_with(path->ids, length, tokens, begun)) begun--;
        progress[term] = begun, furthest = begun > furthest ? begun : furthest;
        owed += heads[term] == term ? size : 0;
    }
    return owed - furthest;
}

// Adds each beam's likeliest token and the next token of each term to the `count` best candidates,
// and orders them by their claim to the beam. -> how many are left
int64_t allocate(const Search *search, const Group *group, Candidate *candidates, int64_t count,
                 int64_t vocabulary) {
    int32_t progress[search->term_ends.count];
    int64_t best_count = count, kept = 0;
    for (int32_t beam = 0; beam < group->live; beam++) {
        Beam own = group->beams[beam];
        Candidate likeliest;
        if (!best_extensions(search, &own, 1, vocabulary, 1, &likeliest)) continue;
        term_progress(search, search->paths + own.row, NO_TOKEN, progress);
        for (int64_t term = -1; term < search->term_ends.count; term++) {
            if (term >= 0 && progress[term] == MET) continue;
            int32_t token = term < 0 ? likeliest.token : term_token(search, term, progress[term]);
            Candidate further = {own.running + search->scores[own.row * vocabulary + token], 0, beam, token};
            if (!(further.running > -INFINITY)) continue;
            int64_t at = count++;
            for (; at > best_count && candidates[at - 1].running < further.running; at--)
                candidates[at] = candidates[at - 1];
            candidates[at] = further;
        }
    }
    int64_t steps_left = search->cap - search->position - 2;
    for (int64_t index = 0; index < count; index++) {
        Candidate next = candidates[index];
        next.bank = term_progress(search, search->paths + group->beams[next.beam].row, next.token, progress);
        bool is_new = true;
        next.rank = 0;
        for (const Candidate *other = candidates; other < candidates + kept; other++) {
            is_new &= other->beam != next.beam || other->token != next.token;
            next.rank += other->bank == next.bank;
        }
        if (!is_new || next.bank > (steps_left > 0 ? steps_left : 0)) continue;
        int64_t at = kept++;
        for (; at > 0 && (candidates[at - 1].rank != next.rank ? candidates[at - 1].rank > next.rank
                                                               : candidates[at - 1].bank > next.bank); at--)
            candidates[at] = candidates[at - 1];
        candidates[at] = next;
    }
    return least(kept, 2 * search->settings->size);
}
