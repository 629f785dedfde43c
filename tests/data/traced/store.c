/* A store that commits without a flush, for tests of call stacks. The tests find lines by their tags. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define APART __attribute__((noinline, noclone))

static inline __attribute__((always_inline)) void put_header(int fd) {
    if (pwrite(fd, "H", 1, 0) != 1) abort(); /* header */
}

APART void write_record(int fd, int number) {
    if (pwrite(fd, "R", 1, 4096 + 512 * number) != 1) abort(); /* record */
}

APART void commit(int fd) {
    for (int number = 0; number < 3; number++) write_record(fd, number); /* loop */
    put_header(fd);
}

#ifdef PLUGIN
void from_plugin(int fd) {
    if (pwrite(fd, "P", 1, 8192) != 1) abort();
}
#else
int main(int count, char **words) {
    int fd = open(words[1], O_RDWR);
    commit(fd);
#ifndef ALONE
    if (count > 2) ((void (*)(int))dlsym(dlopen(words[2], RTLD_NOW), "from_plugin"))(fd);
#endif
    return 0;
}
#endif
