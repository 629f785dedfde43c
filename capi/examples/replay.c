/* Rebuilds a disk that began blank from its log: replay LOG NEW-IMAGE
 *
 * Like `iolog replay`, it applies changes in the order of their starts, and leaves out those that failed.
 * It applies those that never completed. It exits 1 if the log lacks events or has a doubt, and 2 on an error. */

#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include <iolog.h>

/* A change waits here until its outcome, and that of all before it, is known. */
struct change {
    struct change *next;
    iolog_start start;
    bool is_open, has_failed;
    /* A write's data, or a discard's ranges. */
    void *extra;
};

static struct change *first, **end = &first;
static int image, exit_status;

static int check(int result)
{
    if (result < 0)
        errx(2, "%s", iolog_error_message());
    return result;
}

static void *allocate(size_t size)
{
    void *memory = calloc(1, size ? size : 1);
    if (!memory)
        err(2, "calloc");
    return memory;
}

static void doubt(const char *why)
{
    warnx("the image may not be exact: %s", why);
    exit_status = 1;
}

static void zero(iolog_range range)
{
    int how = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    if (range.length_bytes && fallocate(image, how, (off_t)range.offset_bytes, (off_t)range.length_bytes))
        err(2, "fallocate");
}

static void apply(const iolog_start *start, const void *extra)
{
    if (start->op == IOLOG_OP_WRITE_ZEROES)
        zero((iolog_range){start->offset_bytes, start->length_bytes});
    for (uint32_t index = 0; index < start->range_count; index++)
        zero(((const iolog_range *)extra)[index]);
    if (start->op == IOLOG_OP_RESIZE && ftruncate(image, (off_t)start->length_bytes))
        err(2, "ftruncate");
    for (uint64_t done = 0; start->op == IOLOG_OP_WRITE && done < start->length_bytes;) {
        const char *rest = (const char *)extra + done;
        ssize_t count = pwrite(image, rest, start->length_bytes - done, (off_t)(start->offset_bytes + done));
        if (count <= 0)
            err(2, "pwrite");
        done += (uint64_t)count;
    }
}

/* At the end of the log, one that never completed is applied too. */
static void apply_changes(bool is_end)
{
    while (first && (is_end || !first->is_open)) {
        struct change *change = first;
        if (!change->has_failed)
            apply(&change->start, change->extra);
        if (!(first = change->next))
            end = &first;
        free(change->extra);
        free(change);
    }
}

static void take_start(iolog_reader *reader)
{
    iolog_start start = {.struct_size = sizeof start};
    bool is_discard = check(iolog_peek_op(reader)) == IOLOG_OP_DISCARD;
    void *extra = NULL;
    /* A call with too little room tells how much is needed, and consumes nothing. */
    int result = is_discard ? iolog_get_discard(reader, &start, NULL, 0) : iolog_get_start(reader, &start, NULL, 0);
    if (result == -ENOBUFS && is_discard) {
        extra = allocate(start.range_count * sizeof(iolog_range));
        result = iolog_get_discard(reader, &start, extra, start.range_count);
    } else if (result == -ENOBUFS) {
        extra = allocate(start.payload_bytes);
        result = iolog_get_start(reader, &start, extra, start.payload_bytes);
    }
    check(result);
    if (start.device != 0)
        errx(2, "the log has several disks; take one out with iolog convert --device");
    if (start.op == IOLOG_OP_WRITE && start.length_bytes && start.payload != IOLOG_PAYLOAD_DATA)
        errx(2, "the log lacks the data of a write");
    if (start.op == IOLOG_OP_READ || start.op == IOLOG_OP_FLUSH)
        return;
    *end = allocate(sizeof **end);
    **end = (struct change){.start = start, .is_open = true, .extra = extra};
    end = &(*end)->next;
}

static void take_completion(iolog_reader *reader)
{
    /* Only a read's completion has a payload, and reads change nothing. */
    int op = check(iolog_peek_op(reader));
    if (op == IOLOG_OP_READ || op == 0) {
        check(iolog_skip(reader));
        return;
    }
    iolog_completion completion = {.struct_size = sizeof completion};
    check(iolog_get_completion(reader, &completion, NULL, 0));
    for (struct change *change = first; change; change = change->next) {
        if (!change->is_open || change->start.id != completion.id)
            continue;
        change->is_open = false;
        change->has_failed = completion.status != 0 && completion.status != IOLOG_STATUS_ABANDONED;
        if (completion.status == 0 && op != IOLOG_OP_RESIZE)
            change->start.length_bytes = completion.transferred_bytes;
        break;
    }
    apply_changes(false);
}

static void take_device(iolog_reader *reader)
{
    iolog_note note = {.struct_size = sizeof note};
    char name[4097];
    static bool is_sized;
    check(iolog_get_note(reader, &note, name, sizeof name));
    /* Each segment of a rotated log describes it again. */
    if (note.device != 0 || note.disk_size_bytes == IOLOG_UNKNOWN || is_sized)
        return;
    is_sized = true;
    if (ftruncate(image, (off_t)note.disk_size_bytes))
        err(2, "ftruncate");
}

int main(int count, char **words)
{
    if (count != 3)
        errx(2, "usage: replay LOG NEW-IMAGE");
    iolog_reader *reader;
    iolog_header header = {.struct_size = sizeof header};
    check(iolog_open(words[1], &reader));
    check(iolog_get_reader_header(reader, &header));
    if ((image = open(words[2], O_WRONLY | O_CREAT | O_EXCL, 0600)) < 0)
        err(2, "%s", words[2]);
    if (header.disk_size_bytes != IOLOG_UNKNOWN && ftruncate(image, (off_t)header.disk_size_bytes))
        err(2, "%s", words[2]);
    if (header.flags & IOLOG_HEADER_PART)
        doubt("the log lacks its beginning");

    for (int type; (type = iolog_peek_event(reader)) != IOLOG_EVENT_END;) {
        if (type == -ENODATA) {
            doubt(iolog_error_message());
            break;
        }
        if (check(type) == IOLOG_EVENT_GAP || type == IOLOG_EVENT_DOUBT)
            doubt("the log has a gap or a doubt, which iolog dump shows");
        if (type == IOLOG_EVENT_START)
            take_start(reader);
        else if (type == IOLOG_EVENT_COMPLETION)
            take_completion(reader);
        else if (type == IOLOG_EVENT_DEVICE)
            take_device(reader);
        else
            check(iolog_skip(reader));
    }
    apply_changes(true);
    check(iolog_close(reader));
    if (fsync(image) || close(image))
        err(2, "%s", words[2]);
    return exit_status;
}
