// Runs the kernels where there is no Python: inputs from stdin, results to stdout, all as floats.
#include <stdio.h>
#include <stdlib.h>

#include "../../beamcli/kernels/c/blocks.c"
#include "../../beamcli/kernels/c/linear.c"
#include "../../beamcli/kernels/c/rows.c"
#include "../../beamcli/kernels/c/sparse.c"
#include "../../beamcli/kernels/c/threads.c"

enum { ROWS = 29, DEPTH = 2 * 64, COLUMNS = 45 };

int main(void) {
    static float input[ROWS * DEPTH], weights[COLUMNS * DEPTH], output[ROWS * DEPTH];
    static float scales[COLUMNS], thin[ROWS * DEPTH];
    if (!fread(input, sizeof input, 1, stdin)) return 1;
    if (!fread(weights, sizeof weights, 1, stdin)) return 1;
    for (int at = 0; at < ROWS * DEPTH; at++) thin[at] = input[at] > 1.5f ? input[at] : 0;
    use_threads(2, 2);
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
    Keys keys[ROWS];
    for (int row = 0; row < ROWS; row++) keys[row] = (Keys){weights, COLUMNS, COLUMNS};
    attend(&(Attention){ROWS, 1, 64, 0, DEPTH, 0, input, keys, NULL, 0.125f, output});
    fwrite(output, sizeof(float), ROWS * 64, stdout);
    log_softmax(ROWS, DEPTH, input);
    fwrite(input, sizeof input, 1, stdout);
}
