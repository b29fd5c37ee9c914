// The rules of search/rules.py, matches.py and boosts.py, applied as search/steering.py applies them.
//
// A rule here has no state. It reads the path's tokens again in each step, which costs far less than
// the model's row.
#include <string.h>

#include "search.h"

enum { CONTEXT = 3 };  // as in matches.py
enum { NAT = 256, RECENT = 16 };  // as in boosts.py
static const float LONE_MARGIN = 3;  // as in steering.py

typedef struct { const Search *search; const int32_t *ids; int64_t length, vocabulary; float *scores; } Row;

INLINE void strike(Row row, int64_t token) {
    if (token >= 0 && token < row.vocabulary) row.scores[token] = -INFINITY;
}

INLINE void strike_between(Row row, int64_t first, int64_t end) {
    for (int64_t token = first; token < least(end, row.vocabulary); token++) row.scores[token] = -INFINITY;
}

INLINE int64_t uses_of(Row row, int32_t token) {
    int32_t uses = 0;
    for (int64_t at = 0; at < row.length; at++) uses += row.ids[at] == token;
    return uses;
}

static void strike_repeats(Row row, int64_t span) {
    const int32_t *last = row.ids + row.length - span + 1;
    for (int64_t start = 0; start + span <= row.length; start++)
        if (!memcmp(row.ids + start, last, (span - 1) * sizeof(int32_t))) strike(row, row.ids[start + span - 1]);
}

static void strike_guarded(Row row, List guards) {
    for (const int64_t *guard = guards.values; guard < guards.values + guards.count; guard += 2)
        if (uses_of(row, guard[0]) || (guard[1] != NO_TOKEN && !uses_of(row, guard[1]))) strike(row, guard[0]);
}

static void strike_bans(Row row, const Rule *rule) {
    int64_t size = rule->numbers[0], start_count = rule->numbers[1], run_count = rule->numbers[2];
    int64_t longest_edges = rule->numbers[3], longest_lasts = rule->numbers[4];
    const int64_t *breaks = rule->tables[0], *starts = rule->tables[2], *edge_runs = rule->tables[3];
    const int64_t *edges = rule->tables[4], *last_runs = rule->tables[5], *lasts = rule->tables[6];
    // Each ban that is begun is followed to the path's end, or until it breaks off.
    for (int64_t first = 0; first < row.length; first++) {
        int64_t at_break = first ? breaks[least(row.ids[first - 1], size - 1)] : 1;
        const int64_t *begun = starts + (at_break * size + least(row.ids[first], size - 1)) * start_count;
        for (int64_t index = 0; index < start_count; index++) {
            int64_t node = begun[index];
            for (int64_t at = first + 1; at < row.length && node; at++) {
                int64_t key = node * size + least(row.ids[at], size - 1);
                const int64_t *edge = edges + 2 * edge_runs[key % run_count];
                node = 0;
                for (int64_t place = 0; place < longest_edges; place++)
                    if (edge[2 * place] == key) node = edge[2 * place + 1];
            }
            const int64_t *last = lasts + 2 * last_runs[node];
            for (int64_t place = 0; node && place < longest_lasts && last[2 * place] == node; place++)
                strike(row, last[2 * place + 1]);
        }
    }
    int64_t at_break = row.length ? breaks[least(row.ids[row.length - 1], size - 1)] : 1;
    const char *whole = (const char *)rule->tables[1] + at_break * size;
    for (const char *at = whole; (at = memchr(at, true, whole + size - 1 - at)); at++) strike(row, at - whole);
}

// In a `Trie`, whose children are in the order of their tokens. -> 0 if there is none
static int64_t child_of(const Rule *rule, int64_t node, int64_t token) {
    const int64_t *firsts = rule->tables[0], *tokens = rule->tables[1];
    for (int64_t low = firsts[node], high = firsts[node + 1]; low < high;) {
        int64_t middle = (low + high) / 2;
        if (tokens[middle] == token) return middle;
        if (tokens[middle] < token) low = middle + 1;
        else high = middle;
    }
    return 0;
}

static void strike_all_but_choices(Row row, const Rule *rule) {
    const int64_t *firsts = rule->tables[0], *tokens = rule->tables[1];
    int64_t node = 1, struck = 0;
    for (int64_t at = 0; at < row.length; at++) node = child_of(rule, node, row.ids[at]);
    for (int64_t child = firsts[node]; child < firsts[node + 1]; struck = tokens[child++] + 1)
        strike_between(row, struck, tokens[child]);
    strike_between(row, struck, row.vocabulary);
}

// -> the next states, by token
static const int16_t *stop_states(const Rule *rule, const int32_t *ids, int64_t length) {
    const int16_t *table = rule->tables[0];
    int64_t size = rule->numbers[0], state = 1;
    for (int64_t at = 0; at < length; at++) state = table[state * size + least(ids[at], size - 1)];
    return table + state * size;
}

bool completes_a_stop_text(const Search *search, const Path *path, int64_t token) {
    const Settings *settings = search->settings;
    for (const Rule *rule = settings->rules; rule < settings->rules + settings->rule_count; rule++)
        if (rule->kind == STOP_TEXTS &&
            !stop_states(rule, path->ids, search->position)[least(token, rule->numbers[0] - 1)])
            return true;
    return false;
}

static void apply(Row row, const Rule *rule) {
    int64_t number = rule->numbers[0];
    if (rule->kind == MIN_LENGTH && row.length + 1 < number) strike(row, row.search->settings->end_id);
    if (rule->kind == NOT_FIRST && row.length == 0) strike(row, number);
    if (rule->kind == AFTER_PREFIX && row.length == row.search->prefix.count)
        for (int64_t token = 0; token < number; token++)
            if (((const bool *)rule->tables[0])[token]) strike(row, token);
    if (rule->kind == GUARDS) strike_guarded(row, row.search->guards);
    if (rule->kind == BANS) strike_bans(row, rule);
    if (rule->kind == CHOICES) strike_all_but_choices(row, rule);
}

static const Rule *rule_of(const Settings *settings, int64_t kind) {
    for (int64_t at = 0; at < settings->rule_count; at++)
        if (settings->rules[at].kind == kind) return settings->rules + at;
    return NULL;
}

bool has_soft_rules(const Settings *settings) { return rule_of(settings, MATCHES) || rule_of(settings, BOOSTS); }

static void reward_matches(Row row, const float *logprobs) {
    const Search *search = row.search;
    int64_t count = search->matches.count / 2, rewarded = 0;
    const int64_t *places = search->matches.values;  // each has a token, and its rank among its like
    struct { int64_t token; float reward; } found[count + 1];
    float *squares = row.scores;  // until the end
    for (int64_t at = 0; at < count; at++)
        if (places[2 * at] >= 0) squares[places[2 * at]] = 0;
    for (int64_t at = 0; at < count; at++) {
        int64_t token = places[2 * at], order = 1;
        if (token < 0 || !search->rewards[at]) continue;
        while (order <= CONTEXT && (at < order ? NO_TOKEN : places[2 * (at - order)]) ==
                                       (row.length < order ? NO_TOKEN : row.ids[row.length - order]))
            order++;
        int64_t uses = uses_of(row, token);
        if (uses >= places[2 * at + 1] || (uses && order <= 2)) continue;
        float vote = search->rewards[at] * order / (CONTEXT + 1);
        if (!squares[token]) found[rewarded++].token = token;
        squares[token] += vote * vote;
    }
    double added = 0;
    for (int64_t at = 0; at < rewarded; at++) {
        found[at].reward = sqrtf(squares[found[at].token]);
        added += exp(logprobs[found[at].token]) * expm1(found[at].reward);
    }
    float shift = log1p(added);
    for (int64_t token = 0; token < row.vocabulary; token++) row.scores[token] = logprobs[token] - shift;
    for (int64_t at = 0; at < rewarded; at++)
        row.scores[found[at].token] = fminf(logprobs[found[at].token] + found[at].reward - shift, 0);
}

// The state of `Boosts`. Its last nodes are in no order.
typedef struct { int32_t held, node, recent[RECENT]; bool is_within_word, is_complete; } Boosted;
typedef struct { int32_t node, held, at_stake; } Move;  // the last is from before the token

// As `Boosts._moves`
INLINE Move move_of(const Rule *rule, const Boosted *state, int64_t token, int64_t child, float logprob) {
    const int64_t *limits = rule->tables[2], *starts = rule->tables[4];
    bool is_apart = !state->is_within_word || ((const bool *)rule->tables[5])[token], is_new = true;
    int32_t at_stake = is_apart && state->is_complete ? 0 : state->held;
    int32_t node = child ? child : starts[token] * is_apart, carried = child ? at_stake : 0;
    for (int64_t at = 0; at < RECENT; at++) is_new &= state->recent[at] != node;
    float room = is_new && limits[node] > carried ? limits[node] - carried : 0, refund = logprob * -rule->numbers[1];
    return (Move){node, carried + (int32_t)(refund < room ? refund : room), at_stake};
}

// `before` are the scores so far, which may be the row's own.
static void reward_boosts(Row row, const Rule *rule, const Path *path, const float *logprobs, const float *before) {
    const int64_t *firsts = rule->tables[0], *tokens = rule->tables[1], size = rule->numbers[0];
    const bool *completes = rule->tables[3], *opens = rule->tables[5], *closes = rule->tables[6];
    Boosted state = {0};
    for (int64_t at = 0; at < row.length; at++) {
        int64_t token = least(row.ids[at], size);
        Move move = move_of(rule, &state, token, child_of(rule, state.node, token), path->logprobs[at]);
        state.node = state.recent[at % RECENT] = move.node, state.held = move.held;
        state.is_within_word = !closes[token], state.is_complete = completes[move.node];
    }
    float lost = (float)state.held / NAT, lost_apart = state.is_complete ? 0 : lost;
    float lost_within = state.is_within_word ? lost : lost_apart;
    bool is_last = row.length + 1 >= row.search->cap;
    // The tokens of the root's children and of the node's are in order, so one pass takes all.
    int64_t root = firsts[1], child = firsts[state.node];
    for (int64_t token = 0; token < row.vocabulary; token++) {
        int64_t starting = root < firsts[2] ? tokens[root] : row.vocabulary;
        int64_t going_on = child < firsts[state.node + 1] ? tokens[child] : row.vocabulary;
        int64_t next = least(least(starting, going_on), row.vocabulary);
        for (; token < least(next, size); token++) row.scores[token] = before[token] - (opens[token] ? lost_apart : lost_within);
        for (; token < next; token++) row.scores[token] = before[token] - lost_apart;
        if (token == row.vocabulary) break;
        root += token == starting;
        Move move = move_of(rule, &state, token, token == going_on ? child++ : 0, logprobs[token]);
        int32_t held = is_last && !completes[move.node] ? 0 : move.held;
        float score = before[token] + (float)(held - move.at_stake) / NAT;
        row.scores[token] = score > 0 ? 0 : score;
    }
}

// As `_steer_to_terms`. -> the token that is urged on the row
static int64_t steer_to_terms(Row row, Path *path, bool is_free) {
    const Search *search = row.search;
    const Settings *settings = search->settings;
    int64_t count = search->term_ends.count, furthest = 0, unmet = 0;
    int32_t progress[count + 1], wanted[count + 1];
    int64_t lacking = term_progress(search, path, NO_TOKEN, progress);
    float unforbidden[count + 1], if_due[count + 1];
    for (int64_t term = 0; term < count; term++) {
        if (progress[term] == MET) continue;
        furthest = progress[term] > furthest ? progress[term] : furthest;
        wanted[unmet] = term_token(search, term, progress[term]);
        unforbidden[unmet] = row.scores[wanted[unmet]], if_due[unmet] = -INFINITY;
        progress[unmet++] = progress[term];
    }
    const Rule *end = settings->rules + settings->rule_count;
    for (const Rule *rule = settings->rules; rule < end; rule++) apply(row, rule);
    for (const Rule *rule = settings->rules; rule < end; rule++) {
        if (rule->kind != NO_REPEAT) continue;
        for (int64_t at = 0; at < unmet; at++)
            if (progress[at] + 1 >= rule->numbers[0]) if_due[at] = fmaxf(if_due[at], row.scores[wanted[at]]);
        strike_repeats(row, rule->numbers[0]);
    }
    if (!unmet) return NO_TOKEN;

    bool is_pressed = lacking + furthest >= search->cap - row.length - 1;
    for (int64_t at = 0; at < unmet && is_pressed; at++) row.scores[wanted[at]] = unforbidden[at];
    float best = largest(row.scores, row.vocabulary), likeliest = -INFINITY;
    path->is_held_back = row.scores[settings->end_id] >= best && is_free && !path->is_overdue;
    bool is_due = path->is_overdue |= path->is_held_back;
    for (int64_t at = 0; at < unmet && is_due; at++) row.scores[wanted[at]] = fmaxf(row.scores[wanted[at]], if_due[at]);
    int64_t token = NO_TOKEN;
    for (int64_t at = 0; at < unmet; at++)
        if (progress[at] == furthest && row.scores[wanted[at]] > likeliest) likeliest = row.scores[token = wanted[at]];
    if (settings->size == 1) is_due |= is_pressed || furthest > 0 || likeliest >= best - LONE_MARGIN;
    strike(row, settings->end_id);
    return is_due ? token : NO_TOKEN;
}

void steer(const Search *search, Path *path, float *logprobs, float *scores, int64_t vocabulary) {
    const Settings *settings = search->settings;
    Row row = {search, path->ids, search->position, vocabulary, scores};
    int64_t steps_left = search->cap - row.length - 1, forced = NO_TOKEN;
    if (steps_left == 0 && !settings->is_cut_at_cap) forced = settings->end_id;
    if (steps_left > 0 && row.length < search->prefix.count) forced = search->prefix.values[row.length];
    if (settings->is_end_free) logprobs[settings->end_id] = 0;
    const Rule *matches = rule_of(settings, MATCHES), *boosts = rule_of(settings, BOOSTS);
    if (matches) reward_matches(row, logprobs);
    if (boosts) reward_boosts(row, boosts, path, logprobs, matches ? scores : logprobs);
    float kept = forced == NO_TOKEN ? 0 : scores[forced];

    for (int64_t at = 0; at < settings->forbidden.count; at++) strike(row, settings->forbidden.values[at]);
    int64_t urged = steer_to_terms(row, path, forced == NO_TOKEN);
    // What may not end yet may not stop either.
    for (const Rule *rule = settings->rules; rule < settings->rules + settings->rule_count; rule++) {
        if (rule->kind != STOP_TEXTS || scores[settings->end_id] != -INFINITY) continue;
        const int16_t *states = stop_states(rule, row.ids, row.length);
        for (int64_t token = 0; token < rule->numbers[0]; token++)
            if (!states[token]) strike(row, token);
    }
    if (forced == NO_TOKEN && urged != NO_TOKEN) kept = scores[forced = urged];
    if (forced == NO_TOKEN) return;
    strike_between(row, 0, vocabulary);
    scores[forced] = kept;
}
