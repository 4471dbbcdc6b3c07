/* Does a given number of floating-point operations as fast as the CPU can: independent fused multiply-adds on
 * registers, with no loads. Build with -O2 -march=native -ffp-contract=fast. */
#include <pthread.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

/* Enough chains to cover latency times ports (4 x 2 on x86, 4 x 4 on Arm), and few enough to stay in registers. */
#define TWELVE(step) step(0) step(1) step(2) step(3) step(4) step(5) step(6) step(7) step(8) step(9) step(10) step(11)
#if defined(__aarch64__)
#define CHAINS 20
#define EACH(step) TWELVE(step) step(12) step(13) step(14) step(15) step(16) step(17) step(18) step(19)
#else
#define CHAINS 12
#define EACH TWELVE
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));

static volatile vec unknown; /* Keeps the compiler from working the loop out. */

static void *multiply_add(void *rounds) {
    vec a = unknown + 0.999f, b = unknown + 0.001f;
#define START(i) vec chain##i = unknown + (float)i;
#define STEP(i) chain##i = chain##i * a + b;
#define KEEP(i) result = chain##i;
    EACH(START)
    for (long round = *(long *)rounds; round > 0; round--) {
        EACH(STEP)
    }
    volatile vec result;
    EACH(KEEP)
    return NULL;
}

int spend(long flops, int threads) {
    long rounds = flops / (2 * LANES * CHAINS * threads);
    pthread_t others[threads];
    int started = 1;
    while (started < threads && pthread_create(&others[started], NULL, multiply_add, &rounds) == 0) started++;
    multiply_add(&rounds);
    for (int i = 1; i < started; i++) pthread_join(others[i], NULL);
    return started == threads;
}
