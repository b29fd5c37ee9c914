// A sentence as a decoder knows it, in transformer.c and in language_model.c.
//
// Each of its rows writes its keys and values to a free slot of the cache, and lists the slots of its
// ancestors. So nothing moves when beams change places.
#pragma once
#include "rows.h"

typedef struct {
    Keys source;  // an encoder's, or all prompts of a batch with the length of this one's rest
    int64_t shared, start, last_token;  // of a prompt: the common start, and where its rest begins
    int64_t capacity;
    float *cache;       // [runs,capacity,width]
    int64_t *ancestry;  // [rows of the last step,position+1]
} Sentence;

typedef struct { const float *weight, *bias; } Scaling;  // of a normalisation, if `weight` is set

enum { DONE, NO_EMBEDDING, NO_MEMORY };

// Gives each of its rows its parent's slots, and then one that no row needs. -> whether that worked
bool extend_sentence(Sentence *sentence, int64_t runs, int64_t width, int64_t rows, int64_t position,
                     const int64_t *parents);
