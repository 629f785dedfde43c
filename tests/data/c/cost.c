/* Logs 4 KiB writes, and prints the nanoseconds for each and this thread's allocations: cost PAYLOAD COUNT */

#include "check.h"

#include <time.h>

static __thread unsigned long allocations;

#ifdef COUNTS_ALLOCATIONS
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *malloc(size_t size) { return allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return allocations++, __libc_realloc(old, size); }
#endif

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

int main(int word_count, char **words)
{
    CHECK(word_count == 3);
    static char block[4096];
    memset(block, 0xa5, sizeof block);
    uint64_t count = strtoull(words[2], NULL, 10);
    iolog_logger *logger = create("/dev/null", (iolog_options){.write_payload = (uint32_t)atoi(words[1])});
    double began_ns = now_ns();
    for (uint64_t number = 0; number < count; number++) {
        iolog_entry entry;
        uint64_t offset = (number * 0x9e3779b97f4a7c15 >> 36) * sizeof block;
        OK(iolog_start_request(logger, IOLOG_OP_WRITE, 0, 0, offset, sizeof block, &(struct iovec){block, sizeof block}, 1, &entry));
        OK(iolog_complete(logger, &entry, 0, NULL, 0));
    }
    printf("[%f, %lu]\n", (now_ns() - began_ns) / (double)count, allocations);
    OK(iolog_destroy(logger));
    return 0;
}
