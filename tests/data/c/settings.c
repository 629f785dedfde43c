/* Commits, digests, pauses, rings, segments and several disks. */

#include "check.h"

static void memory_is_written_on_commit(void)
{
    iolog_logger *logger = create("memory.log", (iolog_options){.mode = IOLOG_MODE_MEMORY});
    iolog_entry open;
    flush(logger);
    CHECK(has_events("memory.log", "!"));
    OK(iolog_commit(logger));
    CHECK(has_events("memory.log", "sc!"));
    OK(start(logger, IOLOG_OP_WRITE, 0, 512, &open));
    OK(iolog_destroy(logger));
    OK(iolog_abandon(&open));
    CHECK(has_events("memory.log", "scs"));
}

static void digests_follow_the_disks_blocks(void)
{
    iolog_logger *logger = create("digests.log", (iolog_options){.write_payload = IOLOG_PAYLOAD_DIGEST});
    iolog_entry entry;
    SIZED(iolog_start, begun);
    uint64_t logged[2], wanted[2];
    OK(iolog_start_request(logger, IOLOG_OP_WRITE, 0, 0, 4094, 5, &(struct iovec){"abcde", 5}, 1, &entry));
    OK(iolog_complete(logger, &entry, 0, NULL, 0));
    OK(iolog_destroy(logger));
    iolog_reader *reader = open_log("digests.log");
    OK(iolog_get_start(reader, &begun, logged, sizeof logged));
    OK(iolog_digest("ab", 2, &wanted[0]));
    OK(iolog_digest("cde", 3, &wanted[1]));
    CHECK(begun.payload == IOLOG_PAYLOAD_DIGEST && !memcmp(logged, wanted, sizeof wanted));
    OK(iolog_close(reader));
}

static void a_pause_is_a_gap(void)
{
    iolog_logger *logger = create("pause.log", (iolog_options){.mode = IOLOG_MODE_MEMORY});
    OK(iolog_set_enabled(logger, false));
    CHECK(iolog_is_enabled(logger) == 0);
    flush(logger);
    OK(iolog_set_enabled(logger, true));
    CHECK(iolog_is_enabled(logger) == 1);
    flush(logger);
    OK(iolog_destroy(logger));
    CHECK(has_events("pause.log", "gsc"));
}

static void a_ring_saves_itself_and_segments_read_as_one(void)
{
    iolog_entry entry;
    iolog_logger *logger = create("ring.log", (iolog_options){.mode = IOLOG_MODE_RING, .flags = IOLOG_CREATE_SAVE_ON_FAILURE});
    OK(start(logger, IOLOG_OP_READ, 0, 1, &entry));
    OK(iolog_complete(logger, &entry, -EIO, NULL, 0));
    CHECK(has_events("ring.log", "sc"));
    OK(iolog_destroy(logger));

    logger = create("rotated.log", (iolog_options){.mode = IOLOG_MODE_DIRECT, .segment_bytes = 1, .keep_segments = 3});
    flush(logger);
    flush(logger);
    OK(iolog_destroy(logger));
    CHECK(has_events("rotated.log", "gcsc"));
}

static void disks_share_a_log(void)
{
    iolog_logger *logger = create("disks.log", (iolog_options){0}), *wal, *data, *again;
    SIZED(iolog_note, note);
    SIZED(iolog_start, begun);
    char name[8];
    OK(iolog_add_device(logger, "wal", 512, &wal));
    OK(iolog_add_device(logger, "data", 1024, &data));
    FAILS(iolog_add_device(logger, "wal", 0, &again), EINVAL, "already");
    CHECK(!again);
    OK(iolog_destroy(wal));
    flush(data);
    OK(iolog_destroy(logger));
    FAILS(start(data, IOLOG_OP_FLUSH, 0, 0, &(iolog_entry){{0}}), EINVAL, "closed");
    OK(iolog_destroy(data));

    iolog_reader *reader = open_log("disks.log");
    OK(iolog_skip(reader));
    OK(iolog_get_note(reader, &note, name, sizeof name));
    OK(iolog_get_start(reader, &begun, NULL, 0));
    CHECK(!strcmp(name, "data") && note.device == 1 && note.disk_size_bytes == 1024 && begun.device == 1);
    OK(iolog_close(reader));
}

void test_settings(void)
{
    memory_is_written_on_commit();
    digests_follow_the_disks_blocks();
    a_pause_is_a_gap();
    a_ring_saves_itself_and_segments_read_as_one();
    disks_share_a_log();
}
