//! What a request costs through the C library, beside the same request in Rust.

use std::hint::black_box;
use std::time::Instant;

use iolog::{Logger, Payload, Request};
use iolog_tests::c_library::{Linking, compile, install, shell};
use iolog_tests::figures::{Goal, is_benchmark, medians, report};
use iolog_tests::scratch::Scratch;

const REQUESTS: u64 = 2_000_000;

/// The loop of `cost.c`.
fn rust_ns(payload: Payload) -> f64 {
    let logger = Logger::builder().write_payload(payload).create("/dev/null").unwrap();
    let (block, began) = ([0xa5; 4096], Instant::now());
    for number in 0..REQUESTS {
        let offset_bytes = (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 36) * 4096;
        logger.complete(logger.start(Request::write(offset_bytes, black_box(&block))), Ok(()));
    }
    began.elapsed().as_nanos() as f64 / REQUESTS as f64
}

fn main() {
    let scratch = Scratch::new(std::env::temp_dir(), env!("CARGO_BIN_EXE_iolog-under-test"));
    if !is_benchmark() || !install(&scratch) {
        return;
    }
    compile(&scratch, "c/cost.c -o shared", Linking::Shared);
    compile(&scratch, "c/cost.c -o static", Linking::Static);
    for (number, payload) in [Payload::None, Payload::Digest, Payload::Data].into_iter().enumerate()
    {
        let c_ns = |name| {
            shell(&scratch, &format!("./{name} {number} {REQUESTS}")).status(0).json()[0]
                .as_f64()
                .unwrap()
        };
        let [rust, shared, linked_in] =
            medians(|| [rust_ns(payload), c_ns("shared"), c_ns("static")]);
        for (name, c) in [("shared", shared), ("static", linked_in)] {
            let (name, detail) = (
                format!("payload {payload}, {name}: C over Rust"),
                format!("{c:.0} ns against {rust:.0} ns"),
            );
            report(&name, c / rust, Goal::AtMost(1.1), &detail);
        }
    }
}
