/* Eight threads share a logger, and complete each other's requests. */

#include "check.h"

#include <pthread.h>

enum { THREADS = 8, ROUNDS = 20, BATCH = 50 };

static iolog_logger *logger;
static iolog_entry entries[THREADS][BATCH];
static pthread_barrier_t barrier;

static void *work(void *number)
{
    uint32_t own = (uint32_t)(uintptr_t)number;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        for (uint64_t index = 0; index < BATCH; index++) {
            uint64_t offset = round * BATCH + index, words[] = {own, offset};
            struct iovec list[] = {{words, 8}, {words + 1, 8}};
            OK(iolog_start_request(logger, IOLOG_OP_WRITE, IOLOG_REQUEST_ASYNC, own, offset, 16, list, 2, &entries[own][index]));
        }
        /* Each thread has a message of its own. */
        char cause[32];
        snprintf(cause, sizeof cause, "struct_size is %u;", own);
        CHECK(iolog_get_counters(logger, &(iolog_counters){.struct_size = own}) == -EINVAL);
        pthread_barrier_wait(&barrier);
        CHECK(strstr(iolog_error_message(), cause));
        for (int index = 0; index < BATCH; index++)
            OK(iolog_complete(logger, &entries[(own + 1) % THREADS][index], 0, NULL, 0));
        if (round == own)
            OK(iolog_commit(logger));
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

static void check_log(void)
{
    iolog_reader *reader = open_log("threads.log");
    uint64_t next_offsets[THREADS] = {0}, completions = 0, words[2];
    SIZED(iolog_start, begun);
    while (iolog_peek_event(reader) != IOLOG_EVENT_END) {
        if (iolog_peek_event(reader) == IOLOG_EVENT_COMPLETION) {
            completions++;
            OK(iolog_skip(reader));
            continue;
        }
        OK(iolog_get_start(reader, &begun, words, sizeof words));
        CHECK(words[0] == begun.queue && words[1] == begun.offset_bytes && words[1] == next_offsets[begun.queue]++);
        /* The barriers order the rounds, and so must the log. */
        CHECK(completions == begun.offset_bytes / BATCH * BATCH * THREADS);
    }
    CHECK(completions == THREADS * ROUNDS * BATCH);
    OK(iolog_close(reader));
}

void test_threads(void)
{
    OK(pthread_barrier_init(&barrier, NULL, THREADS));
    for (uint32_t mode = IOLOG_MODE_BACKGROUND; mode <= IOLOG_MODE_MEMORY; mode++) {
        pthread_t threads[THREADS];
        logger = create("threads.log", (iolog_options){.mode = mode, .write_payload = IOLOG_PAYLOAD_DATA, .buffer_bytes = 1 << 18});
        for (uintptr_t number = 0; number < THREADS; number++)
            OK(pthread_create(&threads[number], NULL, work, (void *)number));
        for (int number = 0; number < THREADS; number++)
            OK(pthread_join(threads[number], NULL));
        OK(iolog_destroy(logger));
        check_log();
    }
}
