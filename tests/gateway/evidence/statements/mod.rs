//! Providers' statements: reconciling them against the ledger, and reading them as people save them.

mod access;
mod files;
mod matching;
mod month;
mod restores;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::harness::{Bed, Client, Receiver, Reply, eventually, phone};

const CALLBACK_SECRET: &str = "a-secret-of-enough-length";
const OPENING_MINOR: i64 = 1_000_000_000;
const HEADINGS: &str = "Receipt No.,Completion Time,Initiation Time,Details,Transaction Status,Paid In,Withdrawn,\
    Balance,Balance Confirmed,Reason Type,Other Party Info,Linked Transaction ID,A/C No.";

/// A gateway that takes Daraja's callbacks for the bank, and notifies `receiver`.
async fn bed_with(receiver: Option<&Receiver>) -> Bed {
    Bed::with(|bed| {
        bed.edit_profile(&[("\"max_payments_per_minute\": 60", "\"max_payments_per_minute\": 6000")]);
        bed.setup.daily_limit = "900,000 KES";
        bed.setup.top = "notify_pending_after = \"90d\"".to_owned();
        bed.setup.tables = format!(
            "[callbacks.safaricom]\nformat = \"daraja\"\nupstream = \"bank\"\nsecret = \"{CALLBACK_SECRET}\"\n"
        );
        if let Some(receiver) = receiver {
            bed.setup.tables += &format!(
                "[notify.ops]\nwebhook = \"{}\"\nsecret = \"whsec_{}\"\n",
                receiver.url,
                "A".repeat(44)
            );
        }
    })
    .await
}

/// A payout that the bank has accepted.
struct Sent {
    id: String,
    reference: String,
    amount: u64,
    payee: usize,
    at: Timestamp,
}

/// Approves the payout if it is held, as the second of two equal ones is.
async fn send(bed: &Bed, agent: &Client, key: &str, amount: u64, payee: usize) -> Sent {
    let reply = agent.pay_noting(key, amount, payee, "pending").await;
    let reference = match reply.state() {
        "held" => bed.person("ann").approve(reply.id()).await.body["reference"].clone(),
        _ => reply.result()["structuredContent"]["reference"].clone(),
    };
    Sent {
        id: reply.id().to_owned(),
        reference: reference
            .as_str()
            .unwrap_or_else(|| panic!("{reply:?}"))
            .to_owned(),
        amount,
        payee,
        at: bed.clock.now(),
    }
}

/// The next round of housekeeping applies it.
async fn call_back(bed: &Bed, sent: &Sent, receipt: &str) {
    let result = json!({
        "ResultCode": 0,
        "ConversationID": sent.reference,
        "TransactionID": receipt,
        "ResultParameters": { "ResultParameter": [{ "Key": "TransactionAmount", "Value": sent.amount }] },
    });
    let path = format!("/callbacks/safaricom/{CALLBACK_SECRET}");
    assert_eq!(
        bed.bearer("")
            .post(&path, json!({ "Result": result }))
            .await
            .status,
        200
    );
}

#[derive(Clone)]
struct Row {
    receipt: String,
    at: Timestamp,
    details: String,
    status: &'static str,
    /// Negative for money out.
    minor: i64,
    party: String,
    linked: String,
}

/// An M-Pesa account, whose rows are added in any order.
#[derive(Clone, Default)]
struct Account {
    rows: Vec<Row>,
}

fn shillings(minor: i64) -> String {
    format!(
        "{}{}.{:02}",
        if minor < 0 { "-" } else { "" },
        minor.abs() / 100,
        minor.abs() % 100
    )
}

impl Account {
    fn withdraw(&mut self, receipt: &str, at: Timestamp, amount: u64, payee: usize) -> &mut Row {
        let number = phone(payee);
        let party = format!("{}***{} - WANJIKU KAMAU", &number[1..7], &number[10..]);
        self.add(Row {
            receipt: receipt.to_owned(),
            at,
            details: format!("Business Payment to {party}"),
            status: "Completed",
            minor: -100 * amount.cast_signed(),
            party,
            linked: String::new(),
        })
    }

    fn pay(&mut self, receipt: &str, sent: &Sent) -> &mut Row {
        self.withdraw(
            receipt,
            sent.at + jiff::SignedDuration::from_secs(2),
            sent.amount,
            sent.payee,
        )
    }

    /// A fee for the row that was added last.
    fn charge(&mut self, minor: i64) {
        let paid = self.rows.last().unwrap().clone();
        let details = "Business Payment Charge".to_owned();
        self.add(Row {
            details,
            minor: -minor,
            party: String::new(),
            ..paid
        });
    }

    fn reverse(&mut self, receipt: &str, at: Timestamp, original: &str, amount: u64) {
        let row = self.withdraw(receipt, at, amount, 0);
        (row.minor, row.linked) = (-row.minor, original.to_owned());
        (row.details, row.party) = ("Transaction Reversal".to_owned(), String::new());
    }

    fn add(&mut self, row: Row) -> &mut Row {
        self.rows.push(row);
        self.rows.last_mut().unwrap()
    }

    /// As the portal exports it: a title, the headings, and the newest row first.
    fn csv(&self) -> String {
        let zone = TimeZone::get("Africa/Nairobi").unwrap();
        let mut rows = self.rows.clone();
        rows.sort_by_key(|row| row.at);
        let (mut balance, mut lines) = (OPENING_MINOR, Vec::new());
        for Row {
            receipt,
            at,
            details,
            status,
            minor,
            party,
            linked,
        } in rows
        {
            balance += if status == "Completed" { minor } else { 0 };
            let at = at
                .to_zoned_datetime(zone.clone())
                .strftime("%d-%m-%Y %H:%M:%S")
                .to_string();
            let amounts = if minor < 0 {
                format!(",{}", shillings(minor))
            } else {
                format!("{},", shillings(minor))
            };
            let balance = shillings(balance);
            lines.push(format!(
                "{receipt},{at},{at},{details},{status},{amounts},{balance},true,,{party},{linked},"
            ));
        }
        lines.reverse();
        format!(
            "Account Holder:,EXAMPLE TRADERS\nShort Code:,600100\nAccount:,Utility Account\n\
             Time Period:,,From,01-06-2026 00:00:00,To,30-06-2026 23:59:59\nOperator:,ann\n\
             Opening Balance,{},Closing Balance,{}\n{HEADINGS}\n{}\n",
            shillings(OPENING_MINOR),
            shillings(balance),
            lines.join("\n")
        )
    }
}

async fn upload(client: &Client, file: impl Into<Vec<u8>>) -> Reply {
    let url = format!("{}/api/statements?upstream=bank&name=june.csv", client.base);
    client.send(client.http.post(url).body(file.into())).await
}

/// A statement that has been imported.
struct Imported {
    person: Client,
    path: String,
    report: Value,
}

async fn import(bed: &Bed, file: impl Into<Vec<u8>>) -> Imported {
    let person = bed.person("ann");
    let mut view = upload(&person, file).await;
    let path = format!("/api/statements/{}", view.id());
    eventually("the import", async || {
        view = person.get(&path).await;
        view.body["percent"].is_null()
    })
    .await;
    assert!(view.body["failure"].is_null(), "{view:?}");
    Imported {
        person,
        path,
        report: view.body["report"].take(),
    }
}

/// The path of a statement that has one withdrawal.
pub async fn an_import(bed: &Bed) -> String {
    let mut account = Account::default();
    account.withdraw("TF1", bed.clock.now(), 100, 1);
    import(bed, account.csv()).await.path
}

impl Imported {
    /// The number of items in each section.
    fn counts(&self) -> Value {
        let sections = self.report["sections"].as_object().unwrap().iter();
        sections
            .map(|(name, total)| (name.clone(), total["count"].clone()))
            .collect()
    }

    /// One field of each item of a section.
    async fn each(&self, section: &str, field: &str) -> Vec<Value> {
        let items = self
            .person
            .get(&format!("{}/items?section={section}", self.path))
            .await;
        let items = items.body.as_array().unwrap().iter();
        items.map(|item| item[field].clone()).collect()
    }

    async fn confirm(&self) -> Reply {
        let body = json!({ "revision": self.report["revision"] });
        self.person
            .post(&format!("{}/confirm", self.path), body)
            .await
    }
}
