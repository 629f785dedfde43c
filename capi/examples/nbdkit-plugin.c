/* An nbdkit plugin that serves a file, and logs every request with its data. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <iolog.h>

#define NBDKIT_API_VERSION 2
#define THREAD_MODEL NBDKIT_THREAD_MODEL_PARALLEL
#include <nbdkit-plugin.h>

static char *file_path, *log_path;
static int file = -1;
static off_t size_bytes;
static iolog_logger *logger;
static uint32_t connection_count;

static int configure(const char *key, const char *value)
{
    char **path = !strcmp(key, "file") ? &file_path : !strcmp(key, "log") ? &log_path : NULL;
    if (!path) {
        nbdkit_error("unknown parameter %s", key);
        return -1;
    }
    free(*path);
    /* Absolute, since a daemon leaves its folder. */
    *path = nbdkit_absolute_path(value);
    return *path ? 0 : -1;
}

/* What can be refused is refused here, while the user still sees the message. */
static int get_ready(void)
{
    if (!file_path || !log_path) {
        nbdkit_error("give file=IMAGE and log=LOG");
        return -1;
    }
    int trial = open(log_path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (trial < 0 || close(trial) || unlink(log_path)) {
        nbdkit_error("%s: %m", log_path);
        return -1;
    }
    if ((file = open(file_path, O_RDWR | O_CLOEXEC)) < 0 || (size_bytes = lseek(file, 0, SEEK_END)) < 0) {
        nbdkit_error("%s: %m", file_path);
        return -1;
    }
    return 0;
}

static int check(int result)
{
    if (result < 0)
        nbdkit_error("%s", iolog_error_message());
    return result < 0 ? -1 : 0;
}

/* A logger does not survive the fork that makes nbdkit a daemon. */
static int create_log(void)
{
    iolog_options options = {
        .struct_size = sizeof options,
        .write_payload = IOLOG_PAYLOAD_DATA,
        .read_payload = IOLOG_PAYLOAD_DIGEST,
        .disk_size_bytes = (uint64_t)size_bytes,
    };
    return check(iolog_create(log_path, &options, &logger));
}

static void unload(void)
{
    check(iolog_destroy(logger));
    if (file >= 0)
        close(file);
    free(file_path);
    free(log_path);
}

/* A connection's handle is its queue number, from 1. */
static void *open_connection(int is_read_only)
{
    (void)is_read_only;
    return (void *)(uintptr_t)__atomic_add_fetch(&connection_count, 1, __ATOMIC_RELAXED);
}

static int64_t get_size(void *connection)
{
    (void)connection;
    return size_bytes;
}

static int can_fua(void *connection)
{
    (void)connection;
    return NBDKIT_FUA_NATIVE;
}

static int can_multi_conn(void *connection)
{
    (void)connection;
    return 1;
}

/* Returns 0 or a negative errno. */
static int transfer(uint32_t op, struct iovec data, off_t offset, uint64_t *moved)
{
    while (*moved < data.iov_len) {
        char *rest = (char *)data.iov_base + *moved;
        ssize_t count = op == IOLOG_OP_READ ? pread(file, rest, data.iov_len - *moved, offset + (off_t)*moved)
                                            : pwrite(file, rest, data.iov_len - *moved, offset + (off_t)*moved);
        if (count > 0)
            *moved += (uint64_t)count;
        else if (count == 0 || errno != EINTR)
            return count ? -errno : -EIO;
    }
    return 0;
}

static int serve(void *connection, uint32_t op, void *buffer, uint32_t count, uint64_t offset, uint32_t nbd_flags)
{
    int may_unmap = op == IOLOG_OP_WRITE_ZEROES && (nbd_flags & NBDKIT_FLAG_MAY_TRIM);
    uint32_t flags = IOLOG_REQUEST_ASYNC | (nbd_flags & NBDKIT_FLAG_FUA ? IOLOG_REQUEST_FUA : 0) |
                     (may_unmap ? IOLOG_REQUEST_MAY_UNMAP : 0);
    uint32_t queue = (uint32_t)(uintptr_t)connection - 1;
    struct iovec data = {buffer, count};
    iolog_entry entry;
    /* The client is served even if the log has failed. Its error is told at the end. */
    int is_logged = iolog_start_request(logger, op, flags, queue, offset, count, &data, 1, &entry) == 0;

    int status = 0;
    uint64_t moved = 0;
    if (op == IOLOG_OP_READ || op == IOLOG_OP_WRITE) {
        status = transfer(op, data, (off_t)offset, &moved);
    } else if (op != IOLOG_OP_FLUSH) {
        int how = op == IOLOG_OP_DISCARD || may_unmap ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE;
        status = fallocate(file, how | FALLOC_FL_KEEP_SIZE, (off_t)offset, count) ? -errno : 0;
    }
    if (!status && (op == IOLOG_OP_FLUSH || (flags & IOLOG_REQUEST_FUA)))
        status = fdatasync(file) ? -errno : 0;

    if (is_logged)
        check(status && moved ? iolog_complete_short(logger, &entry, status, moved, NULL, 0)
                              : iolog_complete(logger, &entry, status, &data, 1));
    if (!status)
        return 0;
    /* Where zeroing is not supported, nbdkit goes on with writes. */
    if (status != -EOPNOTSUPP)
        nbdkit_error("%s: %s", file_path, strerror(-status));
    nbdkit_set_error(-status);
    return -1;
}

static int serve_read(void *connection, void *buffer, uint32_t count, uint64_t offset, uint32_t flags)
{
    return serve(connection, IOLOG_OP_READ, buffer, count, offset, flags);
}

static int serve_write(void *connection, const void *buffer, uint32_t count, uint64_t offset, uint32_t flags)
{
    return serve(connection, IOLOG_OP_WRITE, (void *)buffer, count, offset, flags);
}

static int serve_flush(void *connection, uint32_t flags)
{
    return serve(connection, IOLOG_OP_FLUSH, NULL, 0, 0, flags);
}

static int serve_trim(void *connection, uint32_t count, uint64_t offset, uint32_t flags)
{
    return serve(connection, IOLOG_OP_DISCARD, NULL, count, offset, flags);
}

static int serve_zero(void *connection, uint32_t count, uint64_t offset, uint32_t flags)
{
    return serve(connection, IOLOG_OP_WRITE_ZEROES, NULL, count, offset, flags);
}

static struct nbdkit_plugin plugin = {
    .name = "iolog",
    .config = configure,
    .config_help = "file=IMAGE  The raw file to serve.\nlog=LOG     The log to create.",
    .magic_config_key = "file",
    .get_ready = get_ready,
    .after_fork = create_log,
    .unload = unload,
    .open = open_connection,
    .get_size = get_size,
    .can_fua = can_fua,
    .can_multi_conn = can_multi_conn,
    .pread = serve_read,
    .pwrite = serve_write,
    .flush = serve_flush,
    .trim = serve_trim,
    .zero = serve_zero,
};

NBDKIT_REGISTER_PLUGIN(plugin)
