//! Inputs and exports that could go wrong without anyone hearing of it.

use crate::support::{jsonl, scratch};

#[test]
fn a_trace_that_could_be_misread_is_refused() {
    let scratch = scratch();
    for (text, flags, cause) in [
        ("time_us,offset,length,is_write,queue\n1000,4096,512,1,0\n", "", "the header above"),
        (
            "device_id,opcode,size,offset,timestamp\n0,W,4096,1048576,1577808000000046\n",
            "--format alibaba",
            "the header above",
        ),
        (
            "time_us\top\toffset\tlength\n999\tread\t0\t1\n1,234\tread\t0\t1\n",
            "",
            "thousands separators",
        ),
        ("op,offset,length\nread,0,1\nread,1.28E+17,1", "", "scientific notation"),
        ("0,W,0,512,1577808000000046\n1,W,0,512,1577808001000046\n", "--until event:0", "--device"),
        (
            "2026-01-01 00:00:00.000001 connection=1 Flush id=1 ...\n2026-01-01 00:00:00.000002 Connection=1 ...Flush id=1 return=0\n",
            "",
            "no connection",
        ),
    ] {
        scratch.write("trace", text);
        scratch.run(&format!("iolog convert trace out {flags}")).status(2).says(cause);
    }
}

#[test]
fn an_export_that_would_give_a_wrong_image_is_refused() {
    let (scratch, sector) = (scratch(), format!(r#"data="{}AQE=""#, "AQEB".repeat(170)));
    let cut_off = format!(
        "header disk_size=512; start 1 write offset=512 {sector}; complete 1; start 2 resize size=512; complete 2"
    );
    for (lines, format) in
        ["gap", &cut_off].into_iter().flat_map(|lines| [(lines, "vdiolog"), (lines, "logwrites")])
    {
        scratch.write("log", jsonl(lines));
        scratch.run(&format!("iolog convert log out.{format}")).status(2).says("wrong image");
    }
    scratch.run("iolog convert log out.csv.gz").status(2).says("gzip");
}

#[test]
fn what_an_export_or_a_set_of_files_lacks_is_said() {
    let scratch = scratch();
    let twins = "start 1 write offset=0 length=512 time_ns=0; start 2 write offset=0 length=512 time_ns=1000; complete 1 time_ns=1000; gap";
    scratch.write("log", jsonl(twins));
    scratch.ok("iolog convert log out.csv").says("at the same time");
    scratch.ok("iolog convert log out.blktrace.0").says("gaps dropped");
    assert_eq!(
        scratch.ok("iolog info out.blktrace.0 --json").json()["requests"]["write"]["count"],
        2
    );
    scratch.write("out.blktrace.2", "");
    scratch.ok("iolog info out").says("CPU 1 is missing");
}
