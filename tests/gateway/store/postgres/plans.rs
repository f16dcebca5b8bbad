//! A statement that was planned while its table was empty must not read the whole table later.

use crate::harness::{Bed, eventually};

const PAYMENTS: usize = 50;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_payment_reads_a_few_calls_however_many_there_are() {
    for is_analysed in [false, true] {
        let mut bed = Bed::on_postgres();
        bed.start().await;
        if is_analysed {
            bed.store.sql("ANALYZE");
        }
        let agent = bed.mandated("agent").await;
        for n in 0..PAYMENTS {
            assert_eq!(agent.pay(&n.to_string(), 1, n).await.state(), "succeeded");
        }
        // A session reports its statistics when it ends.
        bed.stop().await;
        let of_calls = |figure: &str| -> usize {
            let sql =
                format!("SELECT ({figure})::text FROM pg_stat_user_tables WHERE relname = 'calls'");
            bed.store.sql(&sql)[0].parse().unwrap()
        };
        eventually("statistics", async || of_calls("n_tup_upd") == PAYMENTS).await;
        let rows_read = of_calls("seq_tup_read + idx_tup_fetch");
        assert!(rows_read <= 6 * PAYMENTS, "{rows_read} rows were read");
    }
}
