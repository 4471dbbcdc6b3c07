/* A kernel is a set of independent tasks. It returns nonzero for an index out of range. */
typedef int (*ts_kernel)(void *output, const void *const *in, float *scratch, ptrdiff_t task);

typedef struct {
    ts_kernel kernel;
    void *output;
    const void *const *in;
    unsigned char *scratch; /* scratch_bytes for each thread */
    size_t scratch_bytes;
    int tasks;
    int threads;
} ts_job;

static int ts_run_alone(const ts_job *job) {
    int failed = 0;
    for (int task = 0; task < job->tasks; task++) {
        failed |= job->kernel(job->output, job->in, (float *)(void *)job->scratch, task);
    }
    return failed;
}
