/* What is logged is read back, in each mode. */

#include "check.h"

static void log_each_op(iolog_logger *logger)
{
    iolog_entry write, read, other;
    struct iovec exact[] = {{"ab", 2}, {"cde", 3}}, longer[] = {{"v", 1}, {NULL, 0}, {"wxyz!", 5}};
    iolog_range ranges[] = {{512, 1}, {1024, 2}};
    uint32_t flags = IOLOG_REQUEST_ASYNC | IOLOG_REQUEST_FUA;
    OK(iolog_start_request(logger, IOLOG_OP_WRITE, flags, 7, 100, 5, exact, 2, &write));
    OK(start(logger, IOLOG_OP_READ, 200, 5, &read));
    OK(iolog_complete(logger, &read, 0, longer, 3));
    OK(iolog_complete(logger, &write, -ENOSPC, NULL, 0));
    OK(iolog_start_discard(logger, 0, 0, ranges, 2, &other));
    OK(iolog_cancel(logger, &other));
    OK(iolog_start_request(logger, IOLOG_OP_WRITE_ZEROES, IOLOG_REQUEST_MAY_UNMAP, 0, 8, 9, NULL, 0, &other));
    OK(iolog_complete_short(logger, &other, 0, 4, NULL, 0));
    OK(start(logger, IOLOG_OP_RESIZE, 0, 8192, &other));
    OK(iolog_abandon(&other));
    OK(iolog_mark(logger, "h\xc3\xa9"));
}

static void read_each_op(iolog_reader *reader)
{
    SIZED(iolog_start, begun);
    SIZED(iolog_completion, ended);
    SIZED(iolog_note, note);
    char data[8] = "";
    iolog_range ranges[2];

    CHECK(iolog_peek_event(reader) == IOLOG_EVENT_START && iolog_peek_op(reader) == IOLOG_OP_WRITE);
    FAILS(iolog_get_completion(reader, &ended, data, 8), ENOMSG, "the start of a write");
    FAILS(iolog_get_discard(reader, &begun, ranges, 2), ENOMSG, "the start of a write");
    FAILS(iolog_get_start(reader, &begun, data, 4), ENOBUFS, "has 5 bytes");
    CHECK(begun.payload_bytes == 5 && !*data);
    OK(iolog_get_start(reader, &begun, data, 5));
    CHECK(begun.id == 1 && begun.event == 0 && begun.queue == 7 && begun.offset_bytes == 100 && begun.length_bytes == 5);
    CHECK(begun.flags == (IOLOG_REQUEST_ASYNC | IOLOG_REQUEST_FUA) && begun.payload == IOLOG_PAYLOAD_DATA);
    CHECK(!strcmp(data, "abcde"));
    OK(iolog_get_start(reader, &begun, NULL, 0));
    CHECK(begun.op == IOLOG_OP_READ && begun.flags == 0 && begun.payload == IOLOG_PAYLOAD_NONE);

    CHECK(iolog_peek_event(reader) == IOLOG_EVENT_COMPLETION && iolog_peek_op(reader) == IOLOG_OP_READ);
    FAILS(iolog_get_completion(reader, &ended, NULL, 0), ENOBUFS, "has 5 bytes");
    OK(iolog_get_completion(reader, &ended, data, ended.payload_bytes));
    CHECK(ended.id == 2 && ended.status == 0 && ended.offset_bytes == 200 && ended.transferred_bytes == 5);
    CHECK(ended.duration_ns == ended.time_ns - begun.time_ns && !strcmp(data, "vwxyz"));
    OK(iolog_get_completion(reader, &ended, NULL, 0));
    CHECK(ended.id == 1 && ended.status == -ENOSPC && ended.transferred_bytes == IOLOG_UNKNOWN);

    FAILS(iolog_get_start(reader, &begun, NULL, 0), ENOMSG, "the start of a discard");
    FAILS(iolog_get_discard(reader, &begun, ranges, 1), ENOBUFS, "has 2 ranges");
    OK(iolog_get_discard(reader, &begun, ranges, begun.range_count));
    CHECK(begun.length_bytes == 3 && ranges[1].offset_bytes == 1024 && ranges[1].length_bytes == 2);
    OK(iolog_get_completion(reader, &ended, NULL, 0));
    CHECK(ended.op == IOLOG_OP_DISCARD && ended.status == -ECANCELED);

    OK(iolog_get_start(reader, &begun, NULL, 0));
    OK(iolog_get_completion(reader, &ended, NULL, 0));
    CHECK(begun.op == IOLOG_OP_WRITE_ZEROES && begun.flags == IOLOG_REQUEST_MAY_UNMAP && ended.transferred_bytes == 4);
    OK(iolog_get_start(reader, &begun, NULL, 0));
    OK(iolog_get_completion(reader, &ended, NULL, 0));
    CHECK(begun.op == IOLOG_OP_RESIZE && begun.length_bytes == 8192 && ended.status == IOLOG_STATUS_ABANDONED);

    FAILS(iolog_peek_op(reader), ENOMSG, "a mark");
    FAILS(iolog_get_note(reader, &note, data, 3), ENOBUFS, "has 4 bytes");
    OK(iolog_get_note(reader, &note, data, note.text_bytes));
    CHECK(!strcmp(data, "h\xc3\xa9") && note.event == 10);
    FAILS(iolog_skip(reader), ENOMSG, "the end of the log");
    CHECK(iolog_peek_event(reader) == IOLOG_EVENT_END);
}

void test_round_trip(void)
{
    for (uint32_t mode = IOLOG_MODE_BACKGROUND; mode <= IOLOG_MODE_RING; mode++) {
        SIZED(iolog_header, asked);
        SIZED(iolog_header, stored);
        SIZED(iolog_counters, counters);
        iolog_logger *logger = create("ops.log", (iolog_options){
            .mode = mode, .write_payload = IOLOG_PAYLOAD_DATA, .read_payload = IOLOG_PAYLOAD_DATA,
            .disk_size_bytes = 4096, .sector_size_bytes = 512, .flags = mode % 2 ? IOLOG_CREATE_COMPRESS : 0});
        log_each_op(logger);
        OK(iolog_get_logger_header(logger, &asked));
        OK(iolog_get_counters(logger, &counters));
        CHECK(counters.requests == 5 && counters.open_requests == 0 && counters.abandoned_requests == 1);
        CHECK(counters.read_bytes == 5 && counters.written_bytes == 5);
        OK(iolog_destroy(logger));

        iolog_reader *reader = open_log("ops.log");
        OK(iolog_get_reader_header(reader, &stored));
        CHECK(!memcmp(&asked, &stored, sizeof asked) && stored.mode == mode);
        CHECK(stored.write_payload == IOLOG_PAYLOAD_DATA && stored.disk_size_bytes == 4096 && stored.sector_size_bytes == 512);
        read_each_op(reader);
        OK(iolog_close(reader));
    }
}
