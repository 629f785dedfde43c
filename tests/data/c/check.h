/* What the tests of the C library share. They run in a folder of their own. */

#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <iolog.h>

#define CHECK(claim) \
    ((claim) ? (void)0 : (fprintf(stderr, "%s:%d: %s (%s)\n", __FILE__, __LINE__, #claim, iolog_error_message()), abort()))
#define OK(call) CHECK((call) == 0)
#define FAILS(call, error, cause) CHECK((call) == -(error) && strstr(iolog_error_message(), cause))
#define SIZED(type, name) type name = {.struct_size = sizeof name}

static inline iolog_logger *create(const char *path, iolog_options options)
{
    iolog_logger *logger;
    options.struct_size = sizeof options;
    options.flags |= IOLOG_CREATE_OVERWRITE;
    OK(iolog_create(path, &options, &logger));
    return logger;
}

static inline iolog_reader *open_log(const char *path)
{
    iolog_reader *reader;
    OK(iolog_open(path, &reader));
    return reader;
}

static inline int start(iolog_logger *logger, uint32_t op, uint64_t offset, uint64_t length, iolog_entry *entry)
{
    return iolog_start_request(logger, op, 0, 0, offset, length, NULL, 0, entry);
}

static inline void flush(iolog_logger *logger)
{
    iolog_entry entry;
    OK(start(logger, IOLOG_OP_FLUSH, 0, 0, &entry));
    OK(iolog_complete(logger, &entry, 0, NULL, 0));
}

/* A letter for each event: start, completion, mark, gap, doubt, device, and ! where it is cut off. */
static inline int has_events(const char *path, const char *wanted)
{
    char found[64] = "";
    iolog_reader *reader = open_log(path);
    for (int type, count = 0; count < 63 && (type = iolog_peek_event(reader)) != IOLOG_EVENT_END; count++) {
        CHECK(type > 0 || type == -ENODATA);
        found[count] = type > 0 ? " sc mg?d"[type] : '!';
        if (iolog_skip(reader))
            break;
    }
    OK(iolog_close(reader));
    return !strcmp(found, wanted) || !fprintf(stderr, "%s has %s\n", path, found);
}

void test_round_trip(void), test_settings(void), test_threads(void), test_bad_input(void), test_process(void);
