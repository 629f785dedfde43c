/* iolog: records the start and completion of every disk request, and reads such logs.
 * Generated from capi/src. To update it: IOLOG_BLESS=1 cargo test -p iolog-capi
 *
 * Errors.     A call that returns int gives a negative errno when it fails, and then
 *             iolog_error_message() names the cause. A null pointer or a wrong value is -EINVAL,
 *             unless the call says that it allows one. -ENOTRECOVERABLE is a bug in iolog.
 *             No call changes errno.
 * Ownership.  No call keeps a pointer that it was given, or frees one, unless it says so. Memory
 *             that a call reads must not change until it returns.
 * Structs.    Zero one that has a struct_size, and set that to its sizeof. Later releases add
 *             fields at the end, and still take the size that you compiled with.
 * Signals.    No call is safe in a signal handler. The writer thread blocks all signals.
 *             A thread must not be cancelled within a call. If the log is a pipe, ignore SIGPIPE.
 * Fork.       A child of fork() cannot use its parent's loggers, entries and readers: every call on them
 *             fails with -ECHILD, and touches no file. It can make its own, so a daemon creates
 *             its logger after it has forked. The parent's go on as before.
 */

#ifndef IOLOG_H
#define IOLOG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

// A request starts. Take it with iolog_get_start() or iolog_get_discard().
#define IOLOG_EVENT_START 1

// A request ends. Take it with iolog_get_completion().
#define IOLOG_EVENT_COMPLETION 2

// The log has ended, and was closed by its writer.
#define IOLOG_EVENT_END 3

// A note that names a moment. Take this and the types below with iolog_get_note().
#define IOLOG_EVENT_MARK 4

// A note that events were lost here.
#define IOLOG_EVENT_GAP 5

// A note that says why the log may not be the whole truth.
#define IOLOG_EVENT_DOUBT 6

// A note that names a disk.
#define IOLOG_EVENT_DEVICE 7

// The status of a request that was abandoned. It may or may not have taken effect.
#define IOLOG_STATUS_ABANDONED -4096

// Stands for a number that the log does not have.
#define IOLOG_UNKNOWN UINT64_MAX

// A thread writes events within 100 ms. Only this mode lets threads log side by side.
#define IOLOG_MODE_BACKGROUND 0

// Each event is written before its call returns, so kill -9 loses nothing.
#define IOLOG_MODE_DIRECT 1

// Events stay in memory until a commit.
#define IOLOG_MODE_MEMORY 2

// Only the newest buffer_bytes are kept. Each commit saves them in a new file: PATH, PATH.2 and so on.
#define IOLOG_MODE_RING 3

// Nothing of a request's bytes.
#define IOLOG_PAYLOAD_NONE 0

// A uint64_t from iolog_digest() for each block of the disk that the bytes touch.
#define IOLOG_PAYLOAD_DIGEST 1

// The bytes.
#define IOLOG_PAYLOAD_DATA 2

// Replace the file if it exists.
#define IOLOG_CREATE_OVERWRITE (1 << 0)

// Compress with LZ4.
#define IOLOG_CREATE_COMPRESS (1 << 1)

// In background mode, drop requests and log a gap when the buffer is full, instead of waiting.
#define IOLOG_CREATE_NEVER_WAIT (1 << 2)

// In ring mode, save when a request fails: at most once a minute, and 16 times in all.
#define IOLOG_CREATE_SAVE_ON_FAILURE (1 << 3)

// The log is a later part of a longer one, so its first completions may lack their starts.
#define IOLOG_HEADER_PART (1 << 0)

// The log was made from a trace without completions.
#define IOLOG_HEADER_STARTS_ONLY (1 << 1)

// Read length_bytes at offset_bytes.
#define IOLOG_OP_READ 1

// Write them.
#define IOLOG_OP_WRITE 2

// Make every change that has completed durable. Its offset and length are not logged.
#define IOLOG_OP_FLUSH 3

// The bytes are no longer needed.
#define IOLOG_OP_DISCARD 4

// Make the bytes read as zeros.
#define IOLOG_OP_WRITE_ZEROES 5

// Make length_bytes the disk's size. Its offset is 0.
#define IOLOG_OP_RESIZE 6

// More requests may start on its queue before this one completes.
#define IOLOG_REQUEST_ASYNC (1 << 0)

// Force unit access: the change is durable when it completes.
#define IOLOG_REQUEST_FUA (1 << 1)

// For IOLOG_OP_WRITE_ZEROES: the disk may free the space.
#define IOLOG_REQUEST_MAY_UNMAP (1 << 2)

// A log that is being written, or one of its disks.
typedef struct iolog_logger iolog_logger;

// A log that is being read.
typedef struct iolog_reader iolog_reader;

// How to make a log. Zero is the default for each field but the first.
typedef struct iolog_options {
    size_t struct_size;
    // An IOLOG_MODE_ value.
    uint32_t mode;
    // IOLOG_CREATE_ bits.
    uint32_t flags;
    // An IOLOG_PAYLOAD_ value. A replay needs the data of writes.
    uint32_t write_payload;
    // The same for reads. Digests are enough to check a replay.
    uint32_t read_payload;
    // The disk's size, if known. Give it, so that a replay can make an image of that size.
    uint64_t disk_size_bytes;
    // The size of the background buffer or the ring. The default is 16 MiB.
    uint64_t buffer_bytes;
    // Rotates a background or direct log: PATH.000001 and so on each get this much.
    uint64_t segment_bytes;
    // How many of those segments to keep. The default is all.
    uint32_t keep_segments;
    // The disk's logical sector size, if known.
    uint32_t sector_size_bytes;
} iolog_options;

// What a log says of itself.
typedef struct iolog_header {
    size_t struct_size;
    // An IOLOG_MODE_ value, or UINT32_MAX if no logger made it.
    uint32_t mode;
    // IOLOG_HEADER_ bits.
    uint32_t flags;
    // An IOLOG_PAYLOAD_ value: the most that a write has.
    uint32_t write_payload;
    // The same for reads.
    uint32_t read_payload;
    // The first disk's size at the beginning, or IOLOG_UNKNOWN.
    uint64_t disk_size_bytes;
    // Its logical sector size, or IOLOG_UNKNOWN.
    uint64_t sector_size_bytes;
    // The size of the blocks that digests cover.
    uint64_t digest_block_bytes;
    // The time of day from which the times of events count, or IOLOG_UNKNOWN.
    uint64_t start_unix_ns;
} iolog_header;

// A logger's totals, for all its disks.
typedef struct iolog_counters {
    size_t struct_size;
    // Requests whose start is in the log.
    uint64_t requests;
    // Of those, how many have not ended.
    uint64_t open_requests;
    // Of those, how many were abandoned.
    uint64_t abandoned_requests;
    // What its reads asked for.
    uint64_t read_bytes;
    // What its writes asked for.
    uint64_t written_bytes;
    // What has reached the log's files.
    uint64_t log_bytes;
    // Events that were dropped for want of room.
    uint64_t lost_events;
} iolog_counters;

// The start of a request.
typedef struct iolog_start {
    size_t struct_size;
    // Its number in the log, as the iolog command shows it.
    uint64_t event;
    // The time since the log began, or IOLOG_UNKNOWN.
    uint64_t time_ns;
    // No other open request has this.
    uint64_t id;
    // For a discard, that of its first range.
    uint64_t offset_bytes;
    // For a discard, the sum of its ranges.
    uint64_t length_bytes;
    // The room that its payload takes.
    uint64_t payload_bytes;
    // An IOLOG_PAYLOAD_ value. Only a write has one, and it can be less than the header says.
    uint32_t payload;
    // An IOLOG_OP_ value.
    uint32_t op;
    // IOLOG_REQUEST_ bits.
    uint32_t flags;
    // Its submission queue.
    uint32_t queue;
    // The number of its disk, which is 0 in a log of one.
    uint32_t device;
    // How many ranges a discard has.
    uint32_t range_count;
} iolog_start;

// A run of bytes on a disk.
typedef struct iolog_range {
    uint64_t offset_bytes;
    uint64_t length_bytes;
} iolog_range;

// The completion of a request.
typedef struct iolog_completion {
    size_t struct_size;
    // Its number in the log, as the iolog command shows it.
    uint64_t event;
    // The time since the log began, or IOLOG_UNKNOWN.
    uint64_t time_ns;
    // That of its start.
    uint64_t id;
    // The time since its start, or IOLOG_UNKNOWN.
    uint64_t duration_ns;
    // Where a read, write or write-zeroes began, or else IOLOG_UNKNOWN.
    uint64_t offset_bytes;
    // The bytes that it moved. After a failure, that is often IOLOG_UNKNOWN.
    uint64_t transferred_bytes;
    // The room that its payload takes.
    uint64_t payload_bytes;
    // An IOLOG_PAYLOAD_ value. Only a read has one, and it can be less than the header says.
    uint32_t payload;
    // An IOLOG_OP_ value, or 0 if its start was lost in a gap or lies before this part of the log.
    uint32_t op;
    // 0, a negative errno, or IOLOG_STATUS_ABANDONED.
    int32_t status;
    // The number of its disk, or UINT32_MAX if op is 0.
    uint32_t device;
} iolog_completion;

// A mark, a gap, a doubt or a device.
typedef struct iolog_note {
    size_t struct_size;
    // Its number in the log, as the iolog command shows it.
    uint64_t event;
    // The time since the log began, or IOLOG_UNKNOWN.
    uint64_t time_ns;
    // The room that its text takes, with the NUL that ends it. A gap's text is empty.
    uint64_t text_bytes;
    // How many events a gap stands for, or else IOLOG_UNKNOWN.
    uint64_t lost_events;
    // A device's size, or else IOLOG_UNKNOWN.
    uint64_t disk_size_bytes;
    // The number by which requests name a device, or else IOLOG_UNKNOWN.
    uint64_t device;
} iolog_note;

// A request between its start and its end. You provide the memory, such as a field of your own request.
//
// It needs no setting up. While it is open, it must not be moved, freed or started again. End it once, on any
// thread, with iolog_complete(), iolog_complete_short(), iolog_cancel() or iolog_abandon(). Those refuse an
// entry that has ended, has been moved, or whose start failed.
typedef struct iolog_entry {
    uint64_t opaque[12];
} iolog_entry;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Says why this thread's last failed call failed. It is never null.
//
// The library owns the text, which lasts until this thread's next call fails. Any thread may call this.
const char *iolog_error_message(void);

// Creates a log at path, which only its owner can read if it has payloads. options may be null.
// Fails with -EEXIST if there is such a file. A ring's later saves take the next free names, and segments go on after those that are there.
//
// You own *logger, which is null after a failure. Any thread may call this.
int iolog_create(const char *path,
                 const struct iolog_options *options,
                 struct iolog_logger **logger);

// Adds a disk with a name in UTF-8, and a size if that is not 0. Start its requests on *device; every
// other call works through any of the log's handles. Once a log has devices, each request needs one.
//
// You own *device, and can destroy it before or after logger. Any threads may call this at once.
int iolog_add_device(const struct iolog_logger *logger,
                     const char *name,
                     uint64_t size_bytes,
                     struct iolog_logger **device);

// Frees a handle, which may be null. If it came from iolog_create(), this commits and closes the log, and
// returns its first error. Open requests stay unfinished, and iolog_abandon() frees their entries.
//
// It takes the handle even if it fails. No other thread may be using that handle.
int iolog_destroy(struct iolog_logger *logger);

// Writes what is buffered and syncs the file, or saves a ring. Returns the log's first error, such as -ENOSPC.
//
// You still own logger. Any threads may call this at once.
int iolog_commit(const struct iolog_logger *logger);

// Gives this moment a name of up to 4096 bytes of UTF-8.
//
// The name is copied. Any threads may call this at once.
int iolog_mark(const struct iolog_logger *logger, const char *name);

// Switches logging off or on for all disks. The pause is a gap. Go on starting and completing requests.
//
// You still own logger. Any threads may call this at once, while I/O runs.
int iolog_set_enabled(const struct iolog_logger *logger,
                      bool is_enabled);

// Returns 1 if logging is on, and 0 if it is off.
//
// You still own logger. Any threads may call this at once.
int iolog_is_enabled(const struct iolog_logger *logger);

// Tells the mode and the payloads that the log was created with.
//
// It fills in your struct. Any threads may call this at once.
int iolog_get_logger_header(const struct iolog_logger *logger, struct iolog_header *header);

// Tells the totals so far. It takes a lock that logging can need, so ask a few times a second at most.
//
// It fills in your struct. Any threads may call this at once.
int iolog_get_counters(const struct iolog_logger *logger,
                       struct iolog_counters *counters);

// Opens a native log for reading, or the segments of one that was rotated as path.
//
// You own *reader, which is null after a failure. Any thread may call this.
int iolog_open(const char *path, struct iolog_reader **reader);

// Frees a reader, which may be null.
//
// It takes the reader. No other thread may be using it.
int iolog_close(struct iolog_reader *reader);

// Tells what the log says of itself.
//
// It fills in your struct. One thread at a time may use a reader.
int iolog_get_reader_header(struct iolog_reader *reader, struct iolog_header *header);

// Returns the IOLOG_EVENT_ type of the next event, and consumes nothing.
//
// This and the calls below fail with -EBADMSG at damage. They fail with -ENODATA after the last whole event
// of a log that is cut off, as when its writer was killed.
//
// You still own reader. One thread at a time may use it.
int iolog_peek_event(struct iolog_reader *reader);

// Returns the IOLOG_OP_ value of the next start or completion, and consumes nothing. That is 0 for a
// completion without its start. This and the calls below fail with -ENOMSG if the next event is not theirs.
//
// You still own reader. One thread at a time may use it.
int iolog_peek_op(struct iolog_reader *reader);

// Consumes the next event, whatever it is.
//
// You still own reader. One thread at a time may use it.
int iolog_skip(struct iolog_reader *reader);

// Consumes the start of any request but a discard.
//
// If the buffer is too small, this and the calls below fill in the struct, which tells the room that is
// needed, and fail with -ENOBUFS. A call that fails consumes nothing. A buffer without room may be null.
//
// It fills in your struct and buffer. One thread at a time may use a reader.
int iolog_get_start(struct iolog_reader *reader,
                    struct iolog_start *start,
                    void *payload,
                    size_t capacity_bytes);

// Consumes the start of a discard. capacity counts ranges.
//
// It fills in your struct and ranges. One thread at a time may use a reader.
int iolog_get_discard(struct iolog_reader *reader,
                      struct iolog_start *start,
                      struct iolog_range *ranges,
                      size_t capacity);

// Consumes a completion.
//
// It fills in your struct and buffer. One thread at a time may use a reader.
int iolog_get_completion(struct iolog_reader *reader,
                         struct iolog_completion *completion,
                         void *payload,
                         size_t capacity_bytes);

// Consumes a mark, a gap, a doubt or a device. Its text is UTF-8, and can hold any character, even a NUL.
// 4097 bytes are enough for any.
//
// It fills in your struct and buffer. One thread at a time may use a reader.
int iolog_get_note(struct iolog_reader *reader,
                   struct iolog_note *note,
                   char *text,
                   size_t capacity_bytes);

// Computes the digest of one block, or of the part of it that a request covers, to compare with a log's.
//
// It fills in *digest. Any threads may call this at once.
int iolog_digest(const void *data,
                 size_t length_bytes,
                 uint64_t *digest);

// Logs the start of a request, before you submit it. op is an IOLOG_OP_ value, flags has IOLOG_REQUEST_
// bits, and queue is any number of yours for the submission queue.
//
// Only a write needs iov, and only if the log keeps its payload. The list must hold at least length_bytes.
// A call that is refused leaves a gap in the log. Once the log cannot be written, starts fail with its
// first error. Your I/O can go on in either case. A payload over 256 MiB is left out, and a commit then fails with -E2BIG.
//
// The data is copied, and the entry stays yours. Any threads may call this at once.
int iolog_start_request(const struct iolog_logger *logger,
                        uint32_t op,
                        uint32_t flags,
                        uint32_t queue,
                        uint64_t offset_bytes,
                        uint64_t length_bytes,
                        const struct iovec *iov,
                        size_t iov_count,
                        struct iolog_entry *entry);

// Like iolog_start_request(), for a discard of up to 65,536 ranges.
//
// The ranges are copied, and the entry stays yours. Any threads may call this at once.
int iolog_start_discard(const struct iolog_logger *logger,
                        uint32_t flags,
                        uint32_t queue,
                        const struct iolog_range *ranges,
                        size_t range_count,
                        struct iolog_entry *entry);

// Logs a request's completion, before its caller hears of it. status is 0 or a negative errno.
//
// Only a read that succeeded needs iov, and only if the log keeps its payload. The list must hold at least
// the request's length. If this call fails on an open entry, the entry stays open, and the log gets a doubt.
// Trouble with the log's file is not told here, but by the next start or commit.
//
// The data is copied, and the entry's memory is free again. Any threads may call this at once.
int iolog_complete(const struct iolog_logger *logger,
                   struct iolog_entry *entry,
                   int status,
                   const struct iovec *iov,
                   size_t iov_count);

// Like iolog_complete(), for a read, write or write-zeroes that moved only its first transferred_bytes.
//
// The data is copied, and the entry's memory is free again. Any threads may call this at once.
int iolog_complete_short(const struct iolog_logger *logger,
                         struct iolog_entry *entry,
                         int status,
                         uint64_t transferred_bytes,
                         const struct iovec *iov,
                         size_t iov_count);

// Ends a request that will not be submitted after all, with -ECANCELED.
//
// The entry's memory is free again. Any threads may call this at once.
int iolog_cancel(const struct iolog_logger *logger, struct iolog_entry *entry);

// Ends a request of which you will never learn whether it took effect. It also works after iolog_destroy().
//
// The entry's memory is free again. Any threads may call this at once.
int iolog_abandon(struct iolog_entry *entry);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* IOLOG_H */
