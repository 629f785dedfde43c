#!/usr/bin/env python3
"""Lists the writes of a log with their first bytes, through ctypes: writes.py LOG"""

import ctypes
import errno
import os
import sys

EVENT_START, EVENT_END, EVENT_GAP, EVENT_DOUBT = 1, 3, 5, 6
OP_WRITE = 2
PAYLOAD_DATA = 2


class Start(ctypes.Structure):
    """struct iolog_start"""

    _fields_ = (
        [("struct_size", ctypes.c_size_t)]
        + [(name, ctypes.c_uint64) for name in "event time_ns id offset_bytes length_bytes payload_bytes".split()]
        + [(name, ctypes.c_uint32) for name in "payload op flags queue device range_count".split()]
    )


iolog = ctypes.CDLL("libiolog.so.1")
iolog.iolog_error_message.restype = ctypes.c_char_p


def check(result):
    if result < 0:
        sys.exit(iolog.iolog_error_message().decode(errors="replace"))
    return result


def take_start(reader):
    start, room = Start(struct_size=ctypes.sizeof(Start)), 0
    while True:
        payload = ctypes.create_string_buffer(room)
        result = iolog.iolog_get_start(reader, ctypes.byref(start), payload, ctypes.c_size_t(room))
        if result != -errno.ENOBUFS:
            check(result)
            return start, payload.raw if start.payload == PAYLOAD_DATA else None
        room = start.payload_bytes


if len(sys.argv) != 2:
    sys.exit(__doc__)
reader = ctypes.c_void_p()
check(iolog.iolog_open(os.fsencode(sys.argv[1]), ctypes.byref(reader)))
while (event := check(iolog.iolog_peek_event(reader))) != EVENT_END:
    if event == EVENT_START and check(iolog.iolog_peek_op(reader)) == OP_WRITE:
        start, data = take_start(reader)
        print(f"request {start.id} writes {start.offset_bytes}+{start.length_bytes}: {data and data[:16]!r}")
    else:
        if event in (EVENT_GAP, EVENT_DOUBT):
            print("some writes may be missing here", file=sys.stderr)
        check(iolog.iolog_skip(reader))
check(iolog.iolog_close(reader))
