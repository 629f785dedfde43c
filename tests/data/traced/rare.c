/* Rarely used ways to change or sync a file. Usage: rare WAY FILE [OTHER] */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(holds) ((holds) ? 0 : (perror(#holds), exit(1), 0))
#define WAY(name) (strcmp(argv[1], name) == 0)

struct space { int16_t type, whence; int64_t start, length, unused[3]; };
struct swap { int64_t version, target, donor, offset, length, unused[19]; };

int main(int argc, char **argv) {
    int fd = open(argv[2], O_RDWR);
    MUST(fd >= 0);
    if (WAY("ioctls")) {
        MUST(ioctl(fd, 0x40305829, &(struct space){0, SEEK_SET, 4096, 4096}) == 0);
        lseek(fd, 8192, SEEK_SET);
        MUST(ioctl(fd, 0x4030582b, &(struct space){0, SEEK_CUR, 4096, 100}) == 0);
        MUST(ioctl(fd, 0x40305839, &(struct space){0, SEEK_END, -4096, 8192}) == 0);
        MUST(ioctl(fd, 0x40305828, &(struct space){0, SEEK_SET, 0, 1 << 20}) == 0);
    } else if (WAY("swap")) {
        struct swap swap = {0, fd, open(argv[3], O_RDWR), 0, lseek(fd, 0, SEEK_END)};
        /* The kernel wants the target's present state, which XFS_IOC_FSBULKSTAT_SINGLE gives. */
        struct stat target;
        MUST(fsync(fd) == 0 && fsync(swap.donor) == 0 && fstat(fd, &target) == 0);
        struct { void *inode; int32_t count; void *state, *found; } ask = {&target.st_ino, 1, &swap.unused[2]};
        MUST(ioctl(fd, 0xc0205866, &ask) == 0);
        MUST(ioctl(swap.donor, 0xc0c0586d, &swap) == 0);
    } else if (WAY("remove") || WAY("remove-unseen")) {
        char *memory = mmap(0, 16384, PROT_READ, MAP_SHARED, fd, 4096);
        struct { void *first; size_t length; } range = {memory + 4096, 5000};
        int self = syscall(SYS_pidfd_open, getpid(), 0);
        MUST(WAY("remove") ? madvise(range.first, range.length, MADV_REMOVE) == 0
                           : syscall(SYS_process_madvise, self, &range, 1, MADV_REMOVE, 0) >= 0);
    } else if (WAY("no-truncation")) {
        struct { struct file_handle head; char bytes[128]; } handle = {{128}};
        uint64_t how[3] = {O_PATH | O_TRUNC};
        int mount;
        MUST(name_to_handle_at(AT_FDCWD, argv[2], &handle.head, &mount, 0) == 0);
        int path = open_by_handle_at(fd, &handle.head, O_PATH | O_TRUNC);
        MUST(path >= 0 && fsync(path) < 0 && syncfs(path) < 0);
        MUST(syscall(SYS_openat2, AT_FDCWD, argv[2], how, sizeof how) < 0);
        MUST(open(argv[2], O_WRONLY | O_CREAT | O_EXCL | O_TRUNC, 0600) < 0);
    } else if (WAY("forks") || WAY("jailed")) {
        char *memory = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        MUST(memory != MAP_FAILED);
        for (int count = 0; WAY("forks") && count < 40; count++)
            fork() == 0 ? _exit(0) : (void)wait(0);
        if (WAY("jailed")) {
            MUST(argc < 4 || chroot(argv[3]) == 0);
            puts("ready"), fflush(stdout), pause();
        }
    } else {
        MUST(!"a known way");
    }
}
