// Sharing a loop among threads, and asking the processor what it can do.
//
// All callers draw on one pool of helpers. A helper spins for a while after each job, since the next
// product of a step follows within microseconds, and then sleeps.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

#include "simd.h"

enum { MOST_HELPERS = 255, SPINS = 1 << 13, TAKEN = 1 };

typedef struct { Work work; void *task; int64_t count, parts; _Atomic int64_t next; } Job;

typedef struct __attribute__((aligned(128))) {
    _Atomic uintptr_t job;  // 0 while it is free, then a job's address, then that plus TAKEN
    atomic_bool is_asleep;
    pthread_mutex_t lock;
    pthread_cond_t offered;
} Helper;

static Helper helpers[MOST_HELPERS];
static _Atomic int helper_count, starting_process, process;
static _Thread_local int64_t threads;

INLINE void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb");
#endif
}

static void do_parts(Job *job) {
    for (int64_t part; (part = job->next++) < job->parts;)
        job->work(job->count * part / job->parts, job->count * (part + 1) / job->parts, job->task);
}

static void *help(void *untyped) {
    Helper *helper = untyped;
    for (;;) {
        for (int spin = 0; spin < SPINS && !helper->job; spin++) relax();
        if (!helper->job) {
            pthread_mutex_lock(&helper->lock);
            helper->is_asleep = true;
            if (!helper->job) pthread_cond_wait(&helper->offered, &helper->lock);
            helper->is_asleep = false;
            pthread_mutex_unlock(&helper->lock);
        }
        uintptr_t job = helper->job;
        if (job && atomic_compare_exchange_strong(&helper->job, &job, job + TAKEN)) {
            do_parts((Job *)job);
            helper->job = 0;
        }
    }
}

// How many threads the calling thread's loops may use
EXPORT void use_threads(int64_t count, int64_t cores) {
    threads = count;
    int own = getpid();
    if (count < 2 || atomic_exchange(&starting_process, own) == own) return;
    if (process != own) helper_count = 0, process = own;  // a fork has none of its parent's threads
    for (pthread_t thread; helper_count < least(cores - 1, MOST_HELPERS); helper_count++) {
        Helper *helper = helpers + helper_count;
        *helper = (Helper){0, false, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
        if (pthread_create(&thread, NULL, help, helper)) break;
    }
    starting_process = 0;
}

void share_out(int64_t count, int64_t work_of_each, Work work, void *task) {
    int64_t grain = pieces(LEAST_WORK, work_of_each + 1);
    Job job = {work, task, count, least(threads, pieces(count, grain))};
    if (job.parts < 2) return work(0, count, task);
    Helper *asked[job.parts];
    int64_t asked_count = 0;
    for (Helper *at = helpers; at < helpers + helper_count && asked_count < job.parts - 1; at++) {
        if (at->job || !atomic_compare_exchange_strong(&at->job, &(uintptr_t){0}, (uintptr_t)&job)) continue;
        asked[asked_count++] = at;
        if (!at->is_asleep) continue;
        pthread_mutex_lock(&at->lock);
        pthread_cond_signal(&at->offered);
        pthread_mutex_unlock(&at->lock);
    }
    do_parts(&job);
    // A helper that has not begun is not waited for: it may have no core to run on.
    for (Helper **at = asked; at < asked + asked_count; at++) {
        atomic_compare_exchange_strong(&(*at)->job, &(uintptr_t){(uintptr_t)&job}, 0);
        for (int spin = 0; (*at)->job == (uintptr_t)&job + TAKEN; spin++)
            spin < SPINS ? relax() : (void)sched_yield();
    }
}

#if defined(__x86_64__)
#include <cpuid.h>

INLINE bool has_all(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

// How many of the x86 libraries of libraries.py can run, beyond the plainest
EXPORT int64_t processor_level(void) {
    uint32_t a, b, c, d, saved;
    __cpuid(1, a, b, c, d);
    if (!has_all(c, bit_OSXSAVE | bit_FMA | bit_F16C | bit_MOVBE)) return 0;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));  // the registers that the system saves
    __cpuid_count(7, 0, a, b, c, d);
    if (!has_all(saved, 0x6) || !has_all(b, bit_AVX2 | bit_BMI | bit_BMI2)) return 0;
    uint32_t avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL | bit_AVX512CD;
    if (!has_all(saved, 0xe0) || !has_all(b, avx512)) return 1;
    return c & bit_AVX512VNNI ? 3 : 2;
}

EXPORT bool ask_for_amx(void) {
    uint32_t a, b, c, d;
    __cpuid_count(7, 0, a, b, c, d);
    int64_t refusal = !has_all(d, bit_AMXTILE | bit_AMXINT8 | bit_AMXBF16);
#if defined(__linux__)
    // arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)
    if (!refusal) __asm__ volatile("syscall" : "=a"(refusal) : "0"(158L), "D"(0x1023L), "S"(18L) : "rcx", "r11");
    return !refusal;
#else
    return false;
#endif
}
#else
EXPORT int64_t processor_level(void) { return 0; }
EXPORT bool ask_for_amx(void) { return false; }
#endif
