/* Trains on MNIST's idx files and then tests, with no Python and no malloc. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mnist.h"

enum { BATCH = MNIST_IN_TARGET_SIZE, PIXELS = MNIST_IN_QUERY_SIZE, CLASSES = MNIST_OUT_OUTPUT_SIZE };

static mnist_context context;
static uint8_t images[MNIST_IN_INPUT_SIZE], labels[BATCH], saved[MNIST_SAVED_BYTES];

typedef struct {
    char path[4096];
    FILE *file;
    long start; /* of the first example */
    uint32_t count;
} idx_file;

static void fail(const char *subject, const char *problem) {
    fprintf(stderr, "%s: %s\n", subject, problem);
    exit(1);
}

static void check(int status) {
    if (status == MNIST_BAD_INDEX) fail("The data", "a label is not a digit.");
    if (status == MNIST_NOT_FINITE) fail("Training", "the loss is not finite.");
    if (status == MNIST_UNSUPPORTED_CPU) fail("This CPU", "it lacks the target's instructions. Export again here.");
    if (status != MNIST_OK) fail("The network", "it could not run.");
}

static void read_exactly(idx_file *idx, uint8_t *bytes, size_t size) {
    if (fread(bytes, 1, size, idx->file) != size) fail(idx->path, "the file is cut off.");
}

static uint32_t read_word(idx_file *idx) {
    uint8_t bytes[4];
    read_exactly(idx, bytes, 4);
    return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

/* The format is big-endian: 0x800 plus the rank, each size, and then the bytes. */
static void open_idx(idx_file *idx, const char *folder, const char *part, const char *kind, unsigned rank) {
    snprintf(idx->path, sizeof idx->path, "%s/%s-%s-idx%u-ubyte", folder, part, kind, rank);
    idx->file = fopen(idx->path, "rb");
    if (!idx->file) fail(idx->path, errno == ENOENT ? "there is no such file. Is it still gzipped?" : strerror(errno));
    if (read_word(idx) != 0x800 + rank) fail(idx->path, "this is not an idx file of bytes.");
    idx->count = read_word(idx);
    if (rank == 3 && (read_word(idx) != 28 || read_word(idx) != 28)) fail(idx->path, "the images are not 28 x 28.");
    idx->start = ftell(idx->file);
}

static void open_pair(idx_file pair[2], const char *folder, const char *part) {
    open_idx(&pair[0], folder, part, "images", 3);
    open_idx(&pair[1], folder, part, "labels", 1);
    if (!pair[0].count || pair[0].count != pair[1].count) fail(pair[1].path, "it needs one label for each image.");
}

static void read_example(idx_file pair[2], uint32_t row, uint8_t *image, uint8_t *label) {
    fseek(pair[0].file, pair[0].start + (long)row * PIXELS, SEEK_SET);
    fseek(pair[1].file, pair[1].start + (long)row, SEEK_SET);
    read_exactly(&pair[0], image, PIXELS);
    read_exactly(&pair[1], label, 1);
}

/* Batches follow the order of the file, which is already shuffled. */
static void train(idx_file pair[2], long steps) {
    uint32_t row = 0;
    for (long step = 1; step <= steps; step++) {
        for (int i = 0; i < BATCH; i++, row = (row + 1) % pair[0].count)
            read_example(pair, row, images + i * PIXELS, labels + i);
        float loss, accuracy;
        check(mnist_train_step(&context, images, labels, &loss, &accuracy));
        if (step <= 10 || step % 50 == 0) printf("step %ld loss %f accuracy %.3f\n", step, loss, accuracy);
    }
}

static double test(idx_file pair[2]) {
    uint32_t correct = 0;
    for (uint32_t row = 0; row < pair[0].count; row++) {
        float scores[CLASSES];
        read_example(pair, row, images, labels);
        check(mnist_predict(&context, images, scores));
        int best = 0;
        for (int digit = 1; digit < CLASSES; digit++) best = scores[digit] > scores[best] ? digit : best;
        correct += best == labels[0];
    }
    return (double)correct / pair[0].count;
}

static void load_if_present(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file && errno == ENOENT) return;
    if (!file) fail(path, strerror(errno));
    size_t size = fread(saved, 1, sizeof saved, file);
    fclose(file);
    if (mnist_load(&context, saved, size) != MNIST_OK) fail(path, "this is not a whole saved state of this model.");
}

/* The rename keeps the last state whole if the program is killed. */
static void save(const char *path) {
    char draft[4096];
    if (snprintf(draft, sizeof draft, "%s.partial", path) >= (int)sizeof draft) fail(path, "the name is too long.");
    check(mnist_save(&context, saved, sizeof saved));
    FILE *file = fopen(draft, "wb");
    if (!file || !fwrite(saved, sizeof saved, 1, file) || fclose(file) || rename(draft, path))
        fail(path, strerror(errno));
}

int main(int argc, char **argv) {
    char *end = NULL;
    long steps = argc > 2 ? strtol(argv[2], &end, 10) : 500;
    if (argc < 2 || argc > 4 || steps < 0 || (end && *end)) fail("Usage", "train FOLDER [STEPS [STATE_FILE]]");
    static idx_file training[2], testing[2];
    open_pair(training, argv[1], "train");
    open_pair(testing, argv[1], "t10k");

    check(mnist_init(&context));
    if (argc > 3) load_if_present(argv[3]);
    train(training, steps);
    if (argc > 3) save(argv[3]);
    printf("test accuracy %.4f\n", test(testing));
    check(mnist_close(&context));
    return 0;
}
