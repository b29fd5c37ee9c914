// Runs the kernels where there is no Python: inputs from stdin, results to stdout, all as floats.
#include <stdio.h>
#include <stdlib.h>

#include "../../beamcli/kernels/c/linear.c"
#include "../../beamcli/kernels/c/rows.c"
#include "../../beamcli/kernels/c/sparse.c"

enum { ROWS = 29, DEPTH = 2 * 64, COLUMNS = 45 };

static int32_t in_turn(int64_t begin, int64_t end, int64_t grain, Work work, void *task) {
    work(begin, end, task);
    return 0;
}

int main(void) {
    static float input[ROWS * DEPTH], weights[COLUMNS * DEPTH], output[ROWS * DEPTH];
    static float scales[COLUMNS], thin[ROWS * DEPTH];
    if (!fread(input, sizeof input, 1, stdin)) return 1;
    if (!fread(weights, sizeof weights, 1, stdin)) return 1;
    for (int at = 0; at < ROWS * DEPTH; at++) thin[at] = input[at] > 1.5f ? input[at] : 0;
    use_threads(in_turn);
    for (int int8 = 0; int8 < 2; int8++) {
        Layer layer = {COLUMNS, DEPTH, NULL, int8 ? scales : NULL, weights};
        layer.panels = malloc(packed_bytes(&layer));
        float *scratch = malloc(scratch_floats(&layer, ROWS) * sizeof(float));
        pack(&layer, weights);
        for (int sparse = 0; sparse < 2; sparse++) {
            linear(&layer, ROWS, sparse ? thin : input, scratch, output);
            fwrite(output, sizeof(float), ROWS * COLUMNS, stdout);
        }
    }
    normalise(ROWS, DEPTH, input, weights, weights, 1e-5f, output);
    fwrite(output, sizeof output, 1, stdout);
    int64_t places[ROWS] = {0};
    attend(&(Attention){ROWS, 1, 64, COLUMNS, 1, COLUMNS, input, DEPTH, weights, input,
                        {0, 0, 0, 1}, places, NULL, 0.125f, output});
    fwrite(output, sizeof(float), ROWS * 64, stdout);
    log_softmax(ROWS, DEPTH, input);
    fwrite(input, sizeof input, 1, stdout);
}
