#include "caches.h"

#include <stdlib.h>
#include <string.h>

static bool grow_cache(Sentence *sentence, int64_t runs, int64_t width, int64_t rows) {
    // An odd number of slots, or the heads would compete for the same lines of the processor's cache
    int64_t capacity = (sentence->capacity * 3 / 2 + least(2 * sentence->source.length, 128) + 8 * rows) | 1;
    float *cache;
    if (posix_memalign((void **)&cache, 64, runs * capacity * width * sizeof(float))) return false;
    for (int64_t run = 0; run < runs && sentence->cache; run++)
        memcpy(cache + run * capacity * width, sentence->cache + run * sentence->capacity * width,
               sentence->capacity * width * sizeof(float));
    free(sentence->cache);
    sentence->cache = cache, sentence->capacity = capacity;
    return true;
}

bool extend_sentence(Sentence *sentence, int64_t runs, int64_t width, int64_t rows, int64_t position,
                     const int64_t *parents) {
    int64_t length = position + 1, slot = -1;
    int64_t *ancestry = calloc(rows * length * sizeof(int64_t) + sentence->capacity + rows, 1);
    if (!ancestry) return false;
    bool *is_used = (bool *)(ancestry + rows * length);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t at = 0; at < position; at++)
            is_used[ancestry[row * length + at] = sentence->ancestry[parents[row] * position + at]] = true;
    for (int64_t row = 0; row < rows; row++) {
        while (is_used[++slot]) continue;
        ancestry[row * length + position] = slot;
    }
    free(sentence->ancestry);
    sentence->ancestry = ancestry;
    return slot < sentence->capacity || grow_cache(sentence, runs, width, rows);
}

EXPORT void free_cache(Sentence *sentence) {
    free(sentence->cache), free(sentence->ancestry);
    sentence->cache = NULL, sentence->ancestry = NULL, sentence->capacity = 0;
}
