//! Gives the NBD client any bytes as all that its server says.
#![no_main]

mod exercise;

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixListener;
use std::sync::{LazyLock, mpsc};

use iolog_formats::Image;

/// The server's URI, and the way to give it its words for the next client.
static SERVER: LazyLock<(String, mpsc::Sender<Vec<u8>>)> = LazyLock::new(|| {
    let path = tempfile::tempdir().unwrap().keep().join("socket");
    let listener = UnixListener::bind(&path).unwrap();
    let (sender, scripts) = mpsc::channel::<Vec<u8>>();
    std::thread::spawn(move || {
        for script in scripts {
            let mut socket = listener.accept().unwrap().0;
            // The client may hang up at any time.
            let _ = socket.write_all(&script);
            let _ = socket.shutdown(Shutdown::Write);
            let _ = io::copy(&mut socket, &mut io::sink());
        }
    });
    (format!("nbd+unix:///?socket={}", path.display()), sender)
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (uri, scripts) = &*SERVER;
    scripts.send(bytes.to_vec()).unwrap();
    if let Ok(image) = Image::options().open(uri.as_ref()) {
        exercise::exercise(image);
    }
});
