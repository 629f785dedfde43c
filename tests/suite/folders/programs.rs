//! Real programs under both recorders.

use super::Rig;

#[test]
fn sqlite_in_both_journal_modes() {
    for (rig, mode) in ["delete", "wal"]
        .into_iter()
        .flat_map(|mode| Rig::both(&["sqlite3"]).map(move |rig| (rig, mode)))
    {
        let inserts = "insert into t values (randomblob(3000));".repeat(30);
        rig.sh(&format!("
            sqlite3 db/app.db 'pragma journal_mode={mode}; create table t (a); insert into t values (0)'
            record sqlite3 {{}}/app.db '{inserts} delete from t where rowid = 2; vacuum'")).status(0);
        rig.assert_exact();
        assert_eq!(
            rig.ok("sqlite3 copy/app.db 'pragma integrity_check; select count(*) from t'").stdout,
            "ok\n30\n"
        );
        let journal = if mode == "wal" { "app.db-wal" } else { "app.db-journal" };
        assert!(rig.calls("--op unlink").contains(&format!("unlink {journal}")));
    }
}

#[test]
fn git_commits_and_repacks() {
    for rig in Rig::both(&["git"]) {
        rig.sh(r#"
            export GIT_CONFIG_GLOBAL=/dev/null GIT_AUTHOR_NAME=test GIT_COMMITTER_NAME=test EMAIL=test@example.invalid
            record sh -ec 'cd {}; git init -q; mkdir src; for n in 1 2 3; do seq $n 999 >src/$n; git add .; git commit -qm $n; done
                git mv src lib; git -c core.fsync=all commit -qm move; git gc -q; git checkout -q HEAD~2'
        "#).status(0);
        rig.assert_exact();
        rig.sh("git -C copy fsck --strict; test $(git -C copy rev-list --all --count) = 4")
            .status(0);
    }
}

#[test]
fn leveldb_and_lmdb() {
    let can_link = ["/usr/include/leveldb/c.h", "/usr/include/lmdb.h"]
        .iter()
        .all(|path| std::fs::exists(path).unwrap());
    for rig in Rig::both(&["cc"])
        .filter(|_| iolog_tests::outside::can_run(can_link, "the headers of LevelDB and LMDB"))
    {
        rig.compile("stores", "-lleveldb -llmdb");
        for (way, store, call) in [
            ("leveldb", "leveldb", "-> CURRENT"),
            ("lmdb", "lmdb", " dsync"),
            ("lmdb-map", "lmdb", " mapped"),
        ] {
            rig.sh(&format!("rm -r db; mkdir db; record ./stores {way} {{}}")).status(0);
            rig.assert_exact();
            assert_eq!(rig.sh(&format!("./stores count-{store} copy")).stdout, "1000\n");
            assert!(rig.calls("").iter().any(|line| line.ends_with(call)), "{way} {}", rig.flag);
        }
    }
}

#[test]
fn redis_saves_and_rewrites_its_journal_in_a_child() {
    for rig in Rig::both(&["redis-server", "redis-cli"]) {
        rig.sh(r#"
            ask() { redis-cli -s sock "$@"; }
            await() { until ask $1 $2 2>/dev/null | grep -q "$3"; do sleep 0.05; done; }
            serve="timeout 100 redis-server --port 0 --unixsocket $PWD/sock --appendonly yes --appendfsync always --dir"
            record $serve {} & await ping '' PONG
            seq 50 | sed 's/.*/set key& &/' | ask; ask save; ask bgrewriteaof
            await info persistence aof_rewrite_in_progress:0
            ask set last 1; ask shutdown; wait $!
            ./iolog replay log again --speed max
            $serve again & await ping '' PONG
            keys=$(ask dbsize); ask shutdown nosave; test $keys = 51
        "#).status(0);
        rig.assert_exact();
    }
}

#[test]
fn tar_unpacks_over_a_tree() {
    for rig in Rig::both(&["tar"]) {
        rig.sh(r#"
            mkdir -p from/a/b from/locked; seq 99999 >from/a/big; ln from/a/big from/twin; ln -s ../nowhere from/a/link; mkfifo from/fifo
            truncate -s 50M from/sparse; echo end >>from/sparse; echo x >from/locked/f; chmod 400 from/locked/f; chmod 500 from/locked
            for n in $(seq 300); do echo $n >from/a/b/$n; done; touch -d 2001-02-03 from/twin
            tar cSf all.tar -C from .; chmod 700 from/locked
            mkdir db/a; echo old >db/a/big; ln db/a/big db/kept
            record tar xpf all.tar -C {}
            test $(date -r db/twin +%F) = 2001-02-03
        "#).status(0);
        rig.assert_exact();
        rig.sh("test $(du -k copy/sparse | cut -f1) -lt 99; test $(cat copy/kept) = old; chmod 700 */locked").status(0);
    }
}

#[test]
fn random_calls_from_several_threads_replay_to_the_same_tree() {
    for rig in Rig::both(&["cc"]) {
        rig.compile("exercise", "");
        // Each run begins with what the one before has left.
        for seed in 1..=4 {
            let run = rig.sh(&format!("record ./exercise {{}} {seed} {seed} 500")).status(0);
            assert!(!run.stderr.contains("warning"), "{}: {}", rig.flag, run.stderr);
            rig.assert_exact();
        }
        let kinds = rig.ok("iolog stats log --json").json()["name_ops"].as_object().unwrap().len();
        assert_eq!(kinds, 10, "every kind but pipes and sockets");
    }
}

#[test]
fn a_call_whose_path_appears_meanwhile_is_logged_or_fails() {
    const RACE: &str = r#"
import os, sys
os.chdir(sys.argv[1])
os.mkdir("a")
if os.fork() == 0:
    for _ in range(3000):
        os.rename("a", "b")
        os.rename("b", "a")
    os._exit(0)
done = 0
for turn in range(6000):
    try:
        os.chmod("b", 0o700) if turn % 2 else open(f"b/{turn}", "x").close()
        done += 1
    except FileNotFoundError:
        pass
os.wait()
print(done)
"#;
    if !iolog_tests::outside::has(&["python3"]) {
        return;
    }
    let scratch = crate::support::scratch();
    scratch.write("race.py", RACE);
    scratch.ok("mkdir folder");
    let run = scratch.ok("iolog record folder -o log --trace -- python3 race.py {}");
    assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    let events = scratch.ok("iolog dump log --json").json_lines();
    let is_raced = |event: &serde_json::Value| event["op"] == "chmod" || event["op"] == "create";
    let logged = events.iter().filter(|event| is_raced(event) && event["error"] == 0);
    assert_eq!(logged.count().to_string(), run.stdout.trim());
}
