//! A software authenticator, and the part that the console's script plays in a passkey's ceremonies.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::{Browser, Shown};

const USER_PRESENT: u8 = 0x01;
const USER_VERIFIED: u8 = 0x04;
const HAS_CREDENTIAL: u8 = 0x40;

/// Holds one ES256 passkey.
pub struct Authenticator {
    key: EcdsaKeyPair,
    pub id: [u8; 16],
    /// The page that the browser says it is on.
    pub origin: &'static str,
    pub verifies_user: bool,
    /// `None` for one that keeps no counter, as synced passkeys do not.
    pub counter: Option<u32>,
}

fn encoded(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

impl Authenticator {
    pub fn new() -> Self {
        Self {
            key: EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).unwrap(),
            id: *uuid::Uuid::new_v4().as_bytes(),
            origin: "https://pay.example",
            verifies_user: true,
            counter: None,
        }
    }

    fn data(&mut self, site: &Value, flags: u8) -> Vec<u8> {
        self.counter = self.counter.map(|counter| counter + 1);
        let verified = if self.verifies_user { USER_VERIFIED } else { 0 };
        let site = digest(&SHA256, site.as_str().unwrap().as_bytes());
        let counter = self.counter.unwrap_or(0).to_be_bytes();
        [site.as_ref(), &[flags | USER_PRESENT | verified], &counter].concat()
    }

    fn client_data(&self, kind: &str, asked: &Value) -> String {
        let challenge = &asked["options"]["challenge"];
        json!({ "type": kind, "challenge": challenge, "origin": self.origin }).to_string()
    }

    fn answer(&self, asked: &Value, response: Value) -> String {
        let id = encoded(self.id);
        let credential =
            json!({ "id": id, "rawId": id, "type": "public-key", "response": response });
        json!({ "nonce": asked["nonce"], "approves": asked["approves"], "credential": credential })
            .to_string()
    }

    pub fn create(&mut self, asked: &Value) -> String {
        let start = self.data(&asked["options"]["rp"]["id"], HAS_CREDENTIAL);
        let (x, y) = self.key.public_key().as_ref()[1..].split_at(32);
        // In CBOR: {kty: EC2, alg: ES256, crv: P-256, x, y}.
        let key = [
            b"\xa5\x01\x02\x03\x26\x20\x01\x21\x58\x20",
            x,
            b"\x22\x58\x20",
            y,
        ]
        .concat();
        let data = [&start[..], &[0; 16], &[0, 16], &self.id, &key].concat();
        // In CBOR: {fmt: "none", attStmt: {}, authData}.
        let object = [
            &b"\xa3\x63fmt\x64none\x67attStmt\xa0\x68authData\x58"[..],
            &[u8::try_from(data.len()).unwrap()],
            &data,
        ];
        let response = json!({
            "attestationObject": encoded(object.concat()),
            "clientDataJSON": encoded(self.client_data("webauthn.create", asked)),
        });
        self.answer(asked, response)
    }

    pub fn sign(&mut self, asked: &Value) -> String {
        let data = self.data(&asked["options"]["rpId"], 0);
        let client_data = self.client_data("webauthn.get", asked);
        let signed = [&data, digest(&SHA256, client_data.as_bytes()).as_ref()].concat();
        let response = json!({
            "authenticatorData": encoded(data),
            "clientDataJSON": encoded(client_data),
            "signature": encoded(self.key.sign(&SystemRandom::new(), &signed).unwrap()),
        });
        self.answer(asked, response)
    }
}

impl Browser {
    /// Asks for a challenge from the present page, which stays as it is.
    pub async fn challenge(&self, purpose: &str, fields: &[(&str, &str)]) -> Value {
        let token = self.page.value_of("form_token").unwrap_or_default();
        let fields = [&[("purpose", purpose), ("form_token", token)], fields].concat();
        let mut script = self.clone();
        serde_json::from_str(&script.post("/console/passkey", &fields).await.html).unwrap()
    }

    /// The `passkey` field of a form that approves these digests.
    pub async fn assertion(&self, by: &mut Authenticator, digests: &[&str]) -> String {
        let fields: Vec<_> = digests.iter().map(|digest| ("approves", *digest)).collect();
        by.sign(&self.challenge("proof", &fields).await)
    }

    pub async fn add_passkey(
        &mut self,
        new: &mut Authenticator,
        vouching: Option<&mut Authenticator>,
    ) -> &Shown {
        self.open("/console/account").await;
        let made = new.create(&self.challenge("enrol", &[]).await);
        let assertion = match vouching {
            Some(old) => old.sign(&self.challenge("proof", &[("new_passkey", &made)]).await),
            None => String::new(),
        };
        self.submit(&[
            ("action", "add_passkey"),
            ("label", "Phone"),
            ("new_passkey", &made),
            ("passkey", &assertion),
        ])
        .await
    }

    /// Sets up a first passkey.
    pub async fn set_passkey(&mut self) -> Authenticator {
        let mut new = Authenticator::new();
        self.add_passkey(&mut new, None).await.says("is set up");
        new
    }

    pub async fn sign_in_with(&mut self, passkey: &mut Authenticator) -> &Shown {
        self.open("/console/sign-in").await;
        let answer = passkey.sign(&self.challenge("sign_in", &[]).await);
        self.submit(&[("with", "passkey"), ("passkey", &answer)])
            .await
    }
}
