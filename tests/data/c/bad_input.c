/* Each mistake gives an error that names it. */

#include "check.h"

#define NO_POINTER(call) FAILS(call, EINVAL, "null pointer")

static void null_pointers(void)
{
    iolog_logger *logger = create("null.log", (iolog_options){.write_payload = IOLOG_PAYLOAD_DATA}), *made;
    iolog_reader *reader;
    iolog_entry entry;
    uint64_t digest;
    SIZED(iolog_header, header);
    SIZED(iolog_counters, counters);
    SIZED(iolog_start, begun);
    SIZED(iolog_completion, ended);
    SIZED(iolog_note, note);
    flush(logger);
    NO_POINTER(iolog_create(NULL, NULL, &made));
    NO_POINTER(iolog_create("never.log", NULL, NULL));
    NO_POINTER(iolog_add_device(NULL, "a", 0, &made));
    NO_POINTER(iolog_add_device(logger, NULL, 0, &made));
    NO_POINTER(iolog_add_device(logger, "a", 0, NULL));
    NO_POINTER(iolog_commit(NULL));
    NO_POINTER(iolog_mark(NULL, "a"));
    NO_POINTER(iolog_mark(logger, NULL));
    NO_POINTER(iolog_set_enabled(NULL, true));
    NO_POINTER(iolog_is_enabled(NULL));
    NO_POINTER(iolog_get_logger_header(NULL, &header));
    NO_POINTER(iolog_get_logger_header(logger, NULL));
    NO_POINTER(iolog_get_counters(NULL, &counters));
    NO_POINTER(iolog_get_counters(logger, NULL));
    NO_POINTER(start(NULL, IOLOG_OP_FLUSH, 0, 0, &entry));
    NO_POINTER(start(logger, IOLOG_OP_FLUSH, 0, 0, NULL));
    NO_POINTER(iolog_start_request(logger, IOLOG_OP_WRITE, 0, 0, 0, 1, NULL, 1, &entry));
    NO_POINTER(iolog_start_request(logger, IOLOG_OP_WRITE, 0, 0, 0, 1, &(struct iovec){NULL, 1}, 1, &entry));
    NO_POINTER(iolog_start_discard(logger, 0, 0, NULL, 1, &entry));
    NO_POINTER(iolog_complete(NULL, &entry, 0, NULL, 0));
    NO_POINTER(iolog_complete(logger, NULL, 0, NULL, 0));
    NO_POINTER(iolog_complete_short(logger, NULL, 0, 0, NULL, 0));
    NO_POINTER(iolog_cancel(logger, NULL));
    NO_POINTER(iolog_abandon(NULL));
    OK(iolog_destroy(logger));
    OK(iolog_destroy(NULL));
    CHECK(access("never.log", F_OK) != 0);

    NO_POINTER(iolog_open(NULL, &reader));
    NO_POINTER(iolog_open("null.log", NULL));
    reader = open_log("null.log");
    NO_POINTER(iolog_get_reader_header(NULL, &header));
    NO_POINTER(iolog_get_reader_header(reader, NULL));
    NO_POINTER(iolog_peek_event(NULL));
    NO_POINTER(iolog_peek_op(NULL));
    NO_POINTER(iolog_skip(NULL));
    NO_POINTER(iolog_get_start(NULL, &begun, NULL, 0));
    NO_POINTER(iolog_get_start(reader, NULL, NULL, 0));
    NO_POINTER(iolog_get_start(reader, &begun, NULL, 1));
    NO_POINTER(iolog_get_discard(reader, NULL, NULL, 0));
    NO_POINTER(iolog_get_completion(NULL, &ended, NULL, 0));
    NO_POINTER(iolog_get_note(NULL, &note, NULL, 0));
    NO_POINTER(iolog_digest(NULL, 1, &digest));
    NO_POINTER(iolog_digest("", 0, NULL));
    CHECK(iolog_peek_event(reader) == IOLOG_EVENT_START);
    OK(iolog_close(reader));
    OK(iolog_close(NULL));
}

#define REFUSED(cause, ...) \
    FAILS(iolog_create("never.log", &(iolog_options){.struct_size = sizeof(iolog_options), __VA_ARGS__}, &logger), EINVAL, cause)

static void options(void)
{
    iolog_logger *logger;
    REFUSED("mode cannot be 4", .mode = 4);
    REFUSED("read_payload cannot be 3", .read_payload = 3);
    REFUSED("unknown bits 0x100", .flags = 256);
    REFUSED("needs IOLOG_MODE_BACKGROUND", .flags = IOLOG_CREATE_NEVER_WAIT, .mode = IOLOG_MODE_DIRECT);
    REFUSED("at least one byte", .keep_segments = 1);
    FAILS(iolog_create("never.log", &(iolog_options){0}, &logger), EINVAL, "struct_size is 0");
    FAILS(iolog_create("null.log", NULL, &logger), EEXIST, "null.log");
    FAILS(iolog_create("no/such.log", NULL, &logger), ENOENT, "no/such.log");

    /* As a program sees them that was compiled with a later header. */
    struct { iolog_options known; uint64_t later; } options = {{.struct_size = sizeof options}, 1};
    struct { iolog_counters known; uint64_t later; } counters = {{.struct_size = sizeof counters}, 1};
    FAILS(iolog_create("later.log", &options.known, &logger), ENOTSUP, "later release");
    options.later = 0;
    OK(iolog_create("later.log", &options.known, &logger));
    OK(iolog_get_counters(logger, &counters.known));
    CHECK(counters.later == 0 && counters.known.struct_size == sizeof counters);
    FAILS(iolog_mark(logger, "\xff"), EINVAL, "utf-8");
    OK(iolog_destroy(logger));
}

static void requests(void)
{
    iolog_options options = {.mode = IOLOG_MODE_MEMORY, .write_payload = IOLOG_PAYLOAD_DATA, .read_payload = IOLOG_PAYLOAD_DIGEST};
    iolog_logger *logger = create("refused.log", options), *other = create("other.log", options);
    iolog_entry entry, copy;
    struct iovec list[] = {{"ab", 2}, {"c", 1}};
    static iolog_range ranges[65537];
    FAILS(start(logger, 0, 0, 0, &entry), EINVAL, "op cannot be 0");
    FAILS(start(logger, IOLOG_OP_READ, UINT64_MAX, 2, &entry), EINVAL, "overflows");
    FAILS(start(logger, IOLOG_OP_WRITE, 0, 1, &entry), EINVAL, "holds 0 bytes");
    FAILS(iolog_start_request(logger, IOLOG_OP_WRITE, 0, 0, 0, 4, list, 2, &entry), EINVAL, "holds 3 bytes");
    FAILS(iolog_start_request(logger, IOLOG_OP_WRITE, 0, 0, 0, 4, list, (size_t)-1, &entry), EINVAL, "elements");
    FAILS(iolog_start_request(logger, IOLOG_OP_READ, 8, 0, 0, 1, NULL, 0, &entry), EINVAL, "unknown bits 0x8");
    FAILS(iolog_start_discard(logger, 0, 0, ranges, 65537, &entry), E2BIG, "ranges");
    FAILS(iolog_complete(logger, &entry, 0, NULL, 0), EINVAL, "not open");

    OK(start(logger, IOLOG_OP_READ, 0, 4, &entry));
    copy = entry;
    FAILS(iolog_complete(logger, &copy, -EIO, NULL, 0), EINVAL, "not open");
    FAILS(iolog_complete(other, &entry, -EIO, NULL, 0), EINVAL, "another log");
    FAILS(iolog_complete(logger, &entry, EIO, NULL, 0), EINVAL, "negative errno");
    FAILS(iolog_complete(logger, &entry, INT32_MIN, NULL, 0), EINVAL, "negative errno");
    FAILS(iolog_complete(logger, &entry, 0, list, 2), EINVAL, "holds 3 bytes");
    FAILS(iolog_complete_short(logger, &entry, 0, 5, list, 2), EINVAL, "cannot transfer 5");
    OK(iolog_complete_short(logger, &entry, 0, 3, list, 2));
    FAILS(iolog_cancel(logger, &entry), EINVAL, "not open");
    OK(start(other, IOLOG_OP_DISCARD, 0, 4, &entry));
    FAILS(iolog_complete_short(other, &entry, 0, 0, NULL, 0), EINVAL, "cannot transfer 0");
    OK(iolog_complete_short(other, &entry, -EIO, 0, NULL, 0));
    OK(iolog_destroy(logger));
    OK(iolog_destroy(other));
    CHECK(has_events("refused.log", "g?gsc") && has_events("other.log", "s?c"));
}

static void a_full_disk(void)
{
    iolog_logger *logger = create("/dev/full", (iolog_options){.mode = IOLOG_MODE_DIRECT});
    iolog_entry entry;
    errno = EXDEV;
    flush(logger);
    CHECK(errno == EXDEV);
    FAILS(start(logger, IOLOG_OP_FLUSH, 0, 0, &entry), ENOSPC, "cannot write the log");
    FAILS(iolog_destroy(logger), ENOSPC, "cannot write the log");
}

/* Returns how the reading ended. */
static int read_all(const char *bytes, size_t size)
{
    iolog_reader *reader;
    FILE *file = fopen("damaged.log", "w");
    CHECK(fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
    int result = iolog_open("damaged.log", &reader);
    while (result == 0 && iolog_peek_event(reader) != IOLOG_EVENT_END)
        result = iolog_skip(reader);
    OK(iolog_close(reader));
    return result;
}

static void damaged_logs(void)
{
    char bytes[4096];
    iolog_reader *reader;
    FILE *file = fopen("ops.log", "r");
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    FAILS(iolog_open("missing.log", &reader), ENOENT, "missing.log");
    OK(read_all(bytes, size));
    FAILS(read_all(bytes, size - 1), ENODATA, "cut off");
    for (size_t at = 0; at < size; at++) {
        int cut = read_all(bytes, at);
        bytes[at] ^= 0x10;
        int changed = read_all(bytes, size);
        bytes[at] ^= 0x10;
        CHECK(cut == -ENODATA || cut == -EBADMSG || cut == -EINVAL);
        CHECK(changed == -EBADMSG || (at < 16 && (changed == -EINVAL || changed == -ENOTSUP)));
    }
}

void test_bad_input(void)
{
    null_pointers();
    options();
    requests();
    a_full_disk();
    damaged_logs();
}
