/* Reads one input as raw float32, as NumPy's tofile writes it, and prints the index and value of the highest output. */
#include <stdio.h>

#include "net.h"

static net_context context;
static float input[NET_IN_INPUT_SIZE], output[NET_OUT_OUTPUT_SIZE];

int main(int argc, char **argv) {
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
    if (!file || fread(input, sizeof input, 1, file) != 1 || fgetc(file) != EOF) {
        fprintf(stderr, "Name a file of %d float32 values.\n", NET_IN_INPUT_SIZE);
        return 1;
    }
    fclose(file);

    int status = net_init(&context);
    if (status == NET_OK) status = net_run(&context, input, output);
    if (status != NET_OK) {
        fprintf(stderr, "The model failed with status %d: see net.h.\n", status);
        return 1;
    }
    net_close(&context);

    int best = 0;
    for (int i = 1; i < NET_OUT_OUTPUT_SIZE; i++) {
        if (output[i] > output[best]) best = i;
    }
    printf("%d %g\n", best, output[best]);
    return 0;
}
