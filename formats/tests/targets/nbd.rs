//! The NBD client, against servers that behave and servers that do not.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::thread;
use std::time::Duration;

use iolog::{Disk, Errno, Extent, Flags, MemDisk};
use iolog_formats::Image;
use iolog_formats::nbd_wire::command::{FLUSH, READ, TRIM, WRITE, WRITE_ZEROES};
use iolog_formats::nbd_wire::command_flag::{FUA, NO_HOLE};
use iolog_formats::nbd_wire::export_flag::{READ_ONLY, SEND_FLUSH, SEND_TRIM};
use iolog_formats::nbd_wire::{self as wire, Export, Field, OptionRequest, SimpleReply, reply};

use crate::mock_nbd::{ALL_FEATURES, Peer, SIZE_BYTES, listen};
use crate::workload::{self, assert_same, contents};

const SHORT_TIMEOUT: Duration = Duration::from_millis(500);
type Script = fn(&mut Peer);

#[test]
fn many_threads_get_the_right_bytes_whatever_is_offered() {
    let offers = [
        (ALL_FEATURES, 1, u32::MAX),
        (ALL_FEATURES, 4096, 10_000),
        (SEND_FLUSH, 512, 65536),
        (0, 1, 4096),
    ];
    for (seed, (flags, min_bytes, max_bytes)) in (0..).zip(offers) {
        let (uri, server) = listen(move |mut peer| {
            peer.offer(flags, min_bytes, max_bytes);
            peer.serve();
            peer.disk
        });
        assert!(Image::options().exists(&uri));
        let (image, model) = (Image::options().open(&uri).unwrap(), MemDisk::new(SIZE_BYTES));
        workload::run_together(&image, &model, seed, 200);
        assert_same(&image, &model);
        image.close().unwrap();
        assert!(server.join().unwrap() == model);
    }
}

#[test]
fn requests_are_in_flight_together_and_answered_in_any_order() {
    let (uri, server) = listen(|mut peer| {
        peer.offer(0, 1, 4096);
        peer.disk.write_at(0, &Vec::from_iter(0..16), Flags::NONE).unwrap();
        for round in 0..100 {
            let mut answers: Vec<_> = (0..16).map(|_| peer.execute().1).collect();
            answers.rotate_left(round % 16);
            peer.stream.write_all(&answers.concat()).unwrap();
        }
        peer.serve()
    });
    let image = Image::options().open(&uri).unwrap();
    thread::scope(|scope| {
        for byte in 0..16 {
            let (disk, extent) = (&image, Extent::new(byte.into(), 1));
            scope.spawn(move || (0..100).for_each(|_| assert_eq!(contents(disk, extent), [byte])));
        }
    });
    drop(image);
    assert_eq!(server.join().unwrap(), []);
}

#[test]
fn what_is_not_offered_is_made_up_for() {
    let sent = |flags| {
        let (uri, server) = listen(move |mut peer| {
            peer.offer(flags, 512, 4096);
            peer.serve()
        });
        let image = Image::options().open(&uri).unwrap();
        image.write_zeroes(Extent::new(512, 5120), false, Flags::FUA).unwrap();
        image.discard(&[Extent::new(500, 524)], Flags::NONE).unwrap();
        assert!(image.write_at(SIZE_BYTES, &[1], Flags::NONE).is_err());
        assert!(image.resize(0, Flags::NONE).is_err());
        image.close().unwrap();
        let requests = server.join().unwrap().into_iter();
        Vec::from_iter(requests.map(|r| (r.command, r.flags, r.offset_bytes, r.length_bytes)))
    };
    let discard = [(TRIM, 0, 512, 512), (READ, 0, 0, 512), (WRITE, 0, 0, 512)];
    let zeros = [(WRITE_ZEROES, FUA | NO_HOLE, 512, 5120)];
    assert_eq!(sent(ALL_FEATURES), [&zeros[..], &discard].concat());
    let zeros = [(WRITE, 0, 512, 4096), (WRITE, 0, 4608, 1024), (FLUSH, 0, 0, 0)];
    assert_eq!(sent(SEND_FLUSH | SEND_TRIM), [zeros, discard].concat());
}

#[test]
fn older_servers_are_asked_by_export_name() {
    for flags in [0, wire::handshake_flag::FIXED_NEWSTYLE] {
        let (uri, server) = listen(move |mut peer| {
            let mut asked = peer.greet(flags);
            if flags != 0 {
                peer.reply(reply::ERR_UNSUP, Vec::new());
                asked = OptionRequest::read(&mut peer.stream).unwrap();
            }
            assert_eq!((asked.option, &asked.data[..]), (wire::option::EXPORT_NAME, &b"disk"[..]));
            peer.send(&Export { size_bytes: SIZE_BYTES, flags: 1 });
            peer.stream.write_all(&[0; wire::PADDING_BYTES]).unwrap();
            peer.serve().len()
        });
        let image = Image::options().open(&uri).unwrap();
        assert_eq!(contents(&image, Extent::new(3, 2)), [0, 0]);
        drop(image);
        assert_eq!(server.join().unwrap(), 1);
    }
}

#[cfg(unix)]
#[test]
fn a_read_only_export_opens_only_for_reading() {
    let folder = tempfile::tempdir().unwrap();
    let listener = std::os::unix::net::UnixListener::bind(folder.path().join("a b")).unwrap();
    let uri = format!("nbd+unix:///disk?socket={}/a%20b", folder.path().display());
    let server = thread::spawn(move || {
        [(); 2].map(|()| {
            let mut peer = Peer::new(listener.accept().unwrap().0);
            peer.offer(READ_ONLY, 1, 4096);
            peer.serve().len()
        })
    });
    let error = Image::options().open(uri.as_ref()).err().unwrap();
    assert!(error.to_string().contains("the export is read-only"), "{error}");
    let image = Image::options().read_only(true).open(uri.as_ref()).unwrap();
    assert_eq!(contents(&image, Extent::new(0, 1)), [0]);
    assert!(image.write_at(0, &[1], Flags::NONE).is_err());
    drop(image);
    assert_eq!(server.join().unwrap(), [0, 1]);
}

#[test]
fn a_failed_request_leaves_the_connection_usable() {
    let (uri, server) = listen(|mut peer| {
        peer.offer(0, 1, 4096);
        for error in [28, 9999] {
            let cookie = peer.execute().0.cookie;
            peer.send(&SimpleReply { error, cookie });
        }
        peer.serve()
    });
    let image = Image::options().open(&uri).unwrap();
    let full = image.write_at(0, &[7], Flags::NONE).unwrap_err();
    let odd = image.read_at(0, &mut [0], Flags::NONE).unwrap_err();
    assert_eq!([Errno::from(&full), Errno::from(&odd)], [Errno::ENOSPC, Errno::EINVAL]);
    assert_eq!(contents(&image, Extent::new(0, 1)), [7]);
    image.close().unwrap();
    server.join().unwrap();
}

/// The timeout is short only where it is the expected cause.
fn options_expecting(cause: &str) -> iolog_formats::ImageOptions {
    match cause {
        "did not answer" => Image::options().timeout(SHORT_TIMEOUT),
        _ => Image::options(),
    }
}

#[test]
fn a_bad_handshake_is_explained() {
    let cases: [(Script, &str); 7] = [
        (|_| {}, "did not answer"),
        (|peer| peer.stream.shutdown(Shutdown::Both).unwrap(), "closed the connection"),
        (|peer| peer.stream.write_all(b"HTTP/1.1 400 Bad\r\n").unwrap(), "greeting"),
        (
            |peer| {
                peer.greet(3);
                peer.reply(reply::ERR_UNKNOWN, b"\x1b[2J".into());
            },
            "no export named \"disk\" (it says: \\u{1b}[2J)",
        ),
        (
            |peer| {
                peer.greet(3);
                peer.reply(reply::ACK, Vec::new());
            },
            "no size",
        ),
        (
            |peer| {
                peer.greet(3);
                (0..256).for_each(|_| peer.reply(reply::INFO, vec![0, 99]));
            },
            "do not end",
        ),
        (|peer| peer.offer(0, 0, 4096), "block sizes"),
    ];
    for (script, cause) in cases {
        let (uri, server) = listen(move |mut peer| (script(&mut peer), peer));
        let error = options_expecting(cause).open(&uri).err().unwrap().to_string();
        assert!(error.starts_with("nbd://") && error.contains(cause), "{error}");
        server.join().unwrap();
    }
}

#[test]
fn a_broken_server_fails_every_waiting_and_later_request() {
    let cases: [(Script, &str); 5] = [
        (|_| {}, "did not answer"),
        (|peer| peer.send(&SimpleReply { error: 0, cookie: 2 }), "did not answer"),
        (|peer| peer.stream.shutdown(Shutdown::Both).unwrap(), "closed the connection"),
        (|peer| peer.stream.write_all(&[0x55; 16]).unwrap(), "broke the NBD protocol"),
        (|peer| peer.send(&SimpleReply { error: 0, cookie: 999 }), "no open request"),
    ];
    for (script, cause) in cases {
        let (uri, _server) = listen(move |mut peer| {
            peer.offer(0, 1, 4096);
            (0..4).for_each(|_| drop(peer.execute()));
            script(&mut peer);
            peer.stream.read(&mut [0]).ok()
        });
        let image = options_expecting(cause).open(&uri).unwrap();
        let read = || image.read_at(0, &mut [0; 512], Flags::NONE).unwrap_err();
        let errors = thread::scope(|s| [(); 4].map(|()| s.spawn(read)).map(|t| t.join().unwrap()));
        for error in errors.into_iter().chain([read(), image.flush(Flags::NONE).unwrap_err()]) {
            assert!(error.to_string().contains(cause), "{error}");
        }
        assert!(image.close().is_err());
    }
}

#[test]
fn a_server_that_stops_reading_fails_a_write() {
    let (uri, server) = listen(|mut peer| (peer.offer(0, 1, u32::MAX), peer));
    let image = Image::options().timeout(SHORT_TIMEOUT).open(&uri).unwrap();
    let data = vec![1; SIZE_BYTES as usize];
    let write = || image.write_at(0, &data, Flags::NONE).unwrap_err().kind();
    let kinds = thread::scope(|s| [(); 16].map(|()| s.spawn(write)).map(|t| t.join().unwrap()));
    assert_eq!(kinds, [std::io::ErrorKind::TimedOut; 16]);
    server.join().unwrap();
}
