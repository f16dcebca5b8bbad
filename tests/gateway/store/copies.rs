//! A data folder that was copied, or a database that was replaced under its journal, is not served unmarked.

use std::process::Command;

use crate::harness::{Bed, Store};

fn shell(bed: &Bed, script: &str) {
    assert!(
        Command::new("sh")
            .args(["-ec", script])
            .current_dir(bed.dir())
            .status()
            .unwrap()
            .success(),
        "{script}"
    );
}

async fn on_sqlite() -> Bed {
    let mut bed = Bed::on(Store::sqlite);
    bed.start().await;
    assert_eq!(
        bed.mandated("agent")
            .await
            .pay("first", 10, 1)
            .await
            .state(),
        "succeeded"
    );
    bed
}

async fn check_refused_until_marked_as_restored(bed: &mut Bed) {
    let executions = bed.bank.executions();
    for _ in 0..2 {
        bed.lango(&["serve"])
            .await
            .fails_with("lango store mark-restored");
    }
    bed.lango(&["store", "mark-restored"]).await.ok();
    bed.start().await;
    assert_eq!(
        bed.agent("agent").pay("lost", 20, 2).await.codes()[0],
        "FROZEN"
    );
    assert_eq!(
        bed.agent("agent").pay("first", 10, 1).await.decision()["replayed"],
        true
    );
    assert_eq!(bed.bank.executions(), executions);
}

#[tokio::test]
async fn a_data_folder_that_is_put_back_whole_is_not_served_until_it_is_marked() {
    for put_back in [
        "rm -r data; mv kept data",
        "cp -a kept/. data/",
        "rm -r data; tar xf kept.tar",
        "rm -r data; mkdir data; cp -p kept/lango.db kept/*.key data/",
    ] {
        let mut bed = on_sqlite().await;
        bed.stop().await;
        shell(&bed, "cp -a data kept; tar cf kept.tar data");
        bed.start().await;
        assert_eq!(
            bed.agent("agent").pay("lost", 20, 2).await.state(),
            "succeeded"
        );
        bed.stop().await;
        shell(&bed, put_back);
        check_refused_until_marked_as_restored(&mut bed).await;
    }
}

#[tokio::test]
async fn a_folder_that_is_marked_as_moved_keeps_its_holds_and_mandates() {
    let mut bed = on_sqlite().await;
    let held = bed.agent("other").pay("held", 30, 3).await;
    bed.stop().await;
    shell(&bed, "mv data old; cp -a old data");
    bed.lango(&["serve"])
        .await
        .fails_with("lango store mark-moved");
    bed.lango(&["store", "mark-moved"]).await.ok();
    bed.start().await;
    assert_eq!(
        bed.agent("agent").pay("next", 20, 2).await.state(),
        "succeeded"
    );
    assert_eq!(
        (
            bed.person("ann").approve(held.id()).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 3)
    );
    assert_eq!(
        bed.events("store_changed").await[0]["body"]["detail"]["change"],
        "moved"
    );
}

#[tokio::test]
async fn marking_as_moved_hides_no_loss_that_can_be_seen() {
    let mut bed = on_sqlite().await;
    bed.stop().await;
    shell(&bed, "cp data/lango.db kept.db");
    bed.start().await;
    bed.agent("agent").pay("lost", 20, 2).await;
    bed.stop().await;
    shell(
        &bed,
        "mv data old; cp -a old data; cp kept.db data/lango.db",
    );
    bed.lango(&["store", "mark-moved"]).await.ok();
    bed.start().await;
    assert_eq!(
        (
            bed.agent("agent").pay("lost", 20, 2).await.codes()[0],
            bed.bank.executions()
        ),
        ("FROZEN", 2)
    );
}

#[tokio::test]
async fn a_crash_a_rename_and_new_permissions_are_no_alarm() {
    let mut bed = Bed::on(Store::sqlite);
    for n in 0..3 {
        bed.spawn(&[]).await;
        assert_eq!(
            bed.mandated("agent")
                .await
                .pay(&n.to_string(), 10, n)
                .await
                .state(),
            "succeeded"
        );
        bed.process.take().unwrap().kill().await;
        shell(
            &bed,
            "mv data elsewhere; chmod -R go-rwx elsewhere; touch elsewhere/*; mv elsewhere data",
        );
    }
    assert_eq!(bed.bank.executions(), 3);
}

#[tokio::test]
async fn a_backup_that_is_copied_over_a_crashed_store_is_not_mixed_with_its_journal() {
    for is_lango_backup in [true, false] {
        let mut bed = Bed::on(Store::sqlite);
        bed.spawn(&[]).await;
        bed.mandated("agent").await.pay("first", 10, 1).await;
        // What SQLite does by itself whenever the journal has grown long.
        let checkpoint = |bed: &Bed| {
            let store = rusqlite::Connection::open(bed.dir().join("data/lango.db")).unwrap();
            while store
                .query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))
                .unwrap()
            {}
        };
        if is_lango_backup {
            bed.lango(&["store", "backup", "kept"]).await.ok();
        } else {
            checkpoint(&bed);
            shell(&bed, "mkdir kept; cp data/lango.db kept/");
        }
        assert_eq!(
            bed.agent("agent").pay("lost", 20, 2).await.state(),
            "succeeded"
        );
        checkpoint(&bed);
        assert_eq!(
            bed.agent("agent").pay("last", 30, 3).await.state(),
            "succeeded"
        );
        bed.process.take().unwrap().kill().await;

        shell(&bed, "cp kept/* data/");
        bed.lango(&["store", "mark-moved"])
            .await
            .fails_with("lango.db-wal is the journal");
        shell(&bed, "cmp kept/lango.db data/lango.db");
        check_refused_until_marked_as_restored(&mut bed).await;
        shell(&bed, "test -s data/replaced-*.wal");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_folder_that_was_put_back_is_not_moved_to_postgresql_unmarked() {
    let mut bed = on_sqlite().await;
    bed.stop().await;
    shell(&bed, "mv data old; cp -a old data");
    bed.store = Store::postgres(bed.dir());
    bed.write_config();
    bed.lango(&["store", "copy"])
        .await
        .fails_with("without `store` set");
    assert!(
        bed.store
            .sql("SELECT tablename FROM pg_tables WHERE tablename = 'calls'")
            .is_empty()
    );
}
