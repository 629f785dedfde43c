/* Programs for the tracer's tests: `calls NAME IMAGE` runs the function NAME. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/fs.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(holds) \
    do { if (!(holds)) { fprintf(stderr, "line %d: %m\n", __LINE__); exit(99); } } while (0)

static const char *image;
static int fd;
static char data[8192] __attribute__((aligned(4096)));

static void say(const char *word) { MUST(dprintf(1, "%s\n", word) > 0); }
static void wait_for_input(void) { char byte; MUST(read(0, &byte, 1) >= 0); }

static void families(void) {
    struct iovec parts[] = {{"ab", 2}, {"", 0}, {"cde", 3}}, into[] = {{data, 3}, {data + 100, 2}};
    MUST(pwrite(fd, "hello", 5, 100) == 5);
    MUST(lseek(fd, 200, SEEK_SET) == 200 && write(dup(fd), "xy", 2) == 2);
    MUST(writev(fd, parts, 3) == 5 && pwritev(fd, parts, 3, 300) == 5);
    MUST(pwritev2(fd, parts, 3, -1, RWF_DSYNC) == 5);
    MUST(pread(fd, data, 5, 100) == 5 && preadv(fd, into, 2, 300) == 5);
    MUST(lseek(fd, 200, SEEK_SET) == 200 && read(fd, data, 2) == 2 && readv(fd, into, 2) == 5);
    MUST(fsync(fd) == 0 && fdatasync(fd) == 0 && syncfs(fd) == 0);
    MUST(link(image, "alias") == 0 && pwrite(open("alias", O_WRONLY | O_SYNC), "s", 1, 400) == 1);
    MUST(pwrite(open(image, O_WRONLY | O_APPEND), "end", 3, 0) == 3);
    MUST(pread(fd, data, 100, 65536) == 3 && pread(fd, data, 100, 1 << 20) == 0);
    MUST(pwrite(open(image, O_RDONLY), "no", 2, 500) < 0);
    MUST(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 101, 2) == 0);
    MUST(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, 200000) == 0 && fallocate(fd, 0, 0, 70000) == 0);
    MUST(ftruncate(fd, 1000) == 0 && truncate(image, 2000) == 0 && futimens(fd, NULL) == 0);
    struct rlimit limit = {4096, 4096};
    signal(SIGXFSZ, SIG_IGN);
    memset(data, 7, sizeof data);
    MUST(setrlimit(RLIMIT_FSIZE, &limit) == 0 && pwrite(fd, data, 200, 4000) == 96);
}

static void emptied(void) {
    char name[32];
    sprintf(name, "/dev/fd/%d", fd);
    MUST(write(open(name, O_WRONLY | O_TRUNC), "one", 3) == 3);
    MUST(write(creat(image, 0600), "two", 3) == 3);
    MUST(open(image, O_PATH | O_TRUNC) >= 0 && truncate(name, 2) == 0);
}

static void *scribble(void *number) {
    char own[512];
    for (int round = 0; round < 300; round++) {
        memset(own, (intptr_t)number * 60 + round, sizeof own);
        MUST(write(fd, own, 100) == 100 && pwrite(fd, own, 512, 0) == 512);
    }
    return NULL;
}

static void shared_cursor(void) {
    pthread_t threads[2];
    pid_t child = fork();
    for (intptr_t i = 0; i < 2; i++) pthread_create(&threads[i], NULL, scribble, (void *)(i + 2 * !child));
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    MUST(!child || wait(NULL) == child);
}

static void *become_shell(void *unused) {
    dup2(fd, 1);
    execlp("sh", "sh", "-c", "printf shell", NULL);
    return unused;
}

static void thread_execs(void) {
    pthread_t thread;
    MUST(write(fd, "first ", 6) == 6);
    pthread_create(&thread, NULL, become_shell, NULL);
    pthread_exit(NULL);
}

static void huge(void) {
    size_t length = 300 << 20;
    char *most = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    most[length - 1] = 1;
    MUST(write(fd, most, length) == (ssize_t)length);
}

/* Takes completions from the ring without a call, as QEMU does, and at once reuses the buffer. */
static void aio_ring(void) {
    aio_context_t context = 0;
    MUST(syscall(SYS_io_setup, 4, &context) == 0);
    volatile unsigned *ring = (unsigned *)context;
    fd = open(image, O_RDWR | O_DIRECT);
    for (int round = 0; round < 300; round++) {
        struct iocb block = {.aio_lio_opcode = round % 2 ? IOCB_CMD_PREAD : IOCB_CMD_PWRITE, .aio_fildes = fd,
                             .aio_buf = (uintptr_t)data, .aio_nbytes = 4096, .aio_offset = round / 2 % 16 * 4096};
        struct iocb bad = {.aio_fildes = -1}, behind = block, *list[] = {&block, &bad, &behind};
        behind.aio_offset = 1 << 20;
        MUST(syscall(SYS_io_submit, context, round ? 1 : 3, list) == 1);
        while (ring[2] == ring[3]) {}
        ring[2] = ring[3];
        memset(data, round, sizeof data);
    }
}

/* Waits for two completions, of which one has come and the other needs input. */
static void aio_waits(void) {
    aio_context_t context = 0;
    struct iocb early = {.aio_data = 1, .aio_lio_opcode = IOCB_CMD_FSYNC, .aio_fildes = fd};
    struct iocb late = {.aio_data = 2, .aio_lio_opcode = IOCB_CMD_POLL, .aio_buf = POLLIN}, *list[] = {&early, &late};
    struct io_event found[2];
    MUST(syscall(SYS_io_setup, 4, &context) == 0 && syscall(SYS_io_submit, context, 2, list) == 2);
    while (((volatile unsigned *)context)[3] == 0) {}
    MUST(write(1, "waiting ", 8) == 8 && syscall(SYS_io_getevents, context, 2, 2, found, NULL) == 2);
    MUST(found[0].data == 1 && found[1].data == 2);
}

static void aio_appends(void) {
    aio_context_t context = 0;
    struct iocb one = {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = open(image, O_WRONLY | O_APPEND),
                       .aio_buf = (uintptr_t)"abc", .aio_nbytes = 3};
    struct iocb two = one, *list[] = {&one, &two};
    MUST(syscall(SYS_io_setup, 4, &context) == 0 && syscall(SYS_io_submit, context, 2, list) == 2);
}

static void device(void) {
    uint64_t discarded[] = {4096, 4096}, zeroed[] = {16384, 512};
    memset(data, 7, sizeof data);
    MUST(pwrite(fd, data, 8192, 0) == 8192 && pwrite(fd, data, 8192, 16384) == 8192 && fsync(fd) == 0);
    MUST(ioctl(fd, BLKDISCARD, discarded) == 0 && ioctl(fd, BLKZEROOUT, zeroed) == 0);
}

static char *read_only_mapping(void) {
    char *mapped = mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0);
    MUST(pwrite(fd, "x", 1, 0) == 1 && mapped[0] == 'x');
    return mapped;
}

static void maps_to_read(void) { read_only_mapping(); }

static void maps_to_write(void) {
    char *mapped = read_only_mapping();
    MUST(mprotect(mapped, 4096, PROT_READ | PROT_WRITE) == 0);
    MUST(pwrite(fd, "y", 1, 1) == 1 && pwrite(fd, "y", 1, 2) == 1);
    mapped[0] = 'z';
}

static void copies(void) { MUST(sendfile(fd, open("/proc/self/exe", O_RDONLY), NULL, 100) == 100); }

static void i386_call(void) {
    long number = 20;
    __asm__ volatile("int $0x80" : "+a"(number) : : "memory", "r8", "r9", "r10", "r11");
}

static void x32_call(void) { syscall(0x40000000 | SYS_getpid); }

static void undumpable(void) { MUST(prctl(PR_SET_DUMPABLE, 0) == 0 && write(fd, "x", 1) == 1); }

static void uring_polls(void) {
    struct io_uring_params setup = {0};
    int ring = syscall(SYS_io_uring_setup, 4, &setup), rights = PROT_READ | PROT_WRITE;
    char *queue = mmap(NULL, 4096, rights, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entries = mmap(NULL, 4096, rights, MAP_SHARED, ring, IORING_OFF_SQES);
    entries[0] = (struct io_uring_sqe){.opcode = IORING_OP_POLL_ADD, .fd = 1, .poll_events = POLLOUT};
    entries[1] = (struct io_uring_sqe){.opcode = IORING_OP_WRITE, .fd = 1, .addr = (uintptr_t)"\n", .len = 1};
    ((unsigned *)(queue + setup.sq_off.array))[1] = 1;
    *(unsigned *)(queue + setup.sq_off.tail) = 2;
    MUST(syscall(SYS_io_uring_enter, ring, 2, 2, IORING_ENTER_GETEVENTS, NULL, 0) == 2);
    MUST(write(fd, "x", 1) == 1);
}

static void uring_thread(void) {
    struct io_uring_params setup = {.flags = IORING_SETUP_SQPOLL};
    MUST(syscall(SYS_io_uring_setup, 4, &setup) >= 0);
}

static void on_signal(int number) { MUST(pwrite(fd, "S", 1, number) == 1); say("signalled"); }

/* Sleeps in the one call that the kernel never restarts, and dies of an EINTR without a signal. */
static void sleeper(void) {
    struct epoll_event event = {.events = EPOLLIN};
    sigset_t others;
    int poller = epoll_create1(0);
    char byte;
    signal(SIGUSR1, on_signal);
    sigemptyset(&others);
    MUST(epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event) == 0);
    say("waiting");
    for (;;) {
        if (epoll_pwait(poller, &event, 1, -1, &others) < 0) {
            say("interrupted");
        } else if (read(0, &byte, 1) == 1) {
            MUST(write(fd, &byte, 1) == 1);
            say("wrote");
        } else {
            return;
        }
    }
}

/* Its child sends a signal that it ignores, for as long as its timeout has not come. */
static void pestered(void) {
    struct epoll_event event;
    pid_t parent = getpid();
    if (!fork()) for (; kill(parent, SIGWINCH) == 0; usleep(2000)) {}
    else MUST(epoll_wait(epoll_create1(0), &event, 1, 200) == 0);
}

static void *idle(void *unused) { for (;;) pause(); return unused; }

static void *run_again(void *unused) {
    execl("/proc/self/exe", "calls", "execs_for_ever", image, NULL);
    return unused;
}

static void execs_for_ever(void) {
    pthread_t thread;
    MUST(write(fd, "x", 1) == 1 && close(fd) == 0);
    for (int i = 0; i < 8; i++) pthread_create(&thread, NULL, i < 7 ? idle : run_again, NULL);
    idle(NULL);
}

static void on_stop(int number) { say("tidied"); raise(SIGSTOP); (void)number; }

static void pauses(void) {
    signal(SIGTSTP, on_stop);
    MUST(write(fd, "a", 1) == 1);
    say("waiting");
    wait_for_input();
    MUST(write(fd, "b", 1) == 1);
}

static void *churn(void *unused) {
    for (;;) for (size_t i = 0; i < sizeof data; i += 512) ((volatile char *)data)[i]++;
    return unused;
}

static void unstable(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, churn, NULL);
    while (!*(volatile char *)data) {}
    for (int round = 0; round < 2000; round++) MUST(pwrite(fd, data, sizeof data, 0) > 0);
}

int main(int count, char **words) {
#define ROW(name) {#name, name}
    static const struct { const char *name; void (*run)(void); } table[] = {
        ROW(families), ROW(emptied), ROW(shared_cursor), ROW(thread_execs), ROW(huge), ROW(aio_ring),
        ROW(device), ROW(maps_to_read), ROW(maps_to_write), ROW(copies), ROW(i386_call), ROW(x32_call),
        ROW(undumpable), ROW(uring_polls), ROW(uring_thread), ROW(sleeper), ROW(pauses), ROW(unstable),
        ROW(aio_appends), ROW(aio_waits), ROW(pestered), ROW(execs_for_ever),
    };
    MUST(count == 3 && (fd = open(image = words[2], O_RDWR)) >= 0);
    for (size_t i = 0; i < sizeof table / sizeof *table; i++) {
        if (strcmp(table[i].name, words[1]) == 0) return table[i].run(), 0;
    }
    return 98;
}
