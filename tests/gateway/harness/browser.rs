//! As much of a browser as the console needs: cookies, redirects and forms.

use std::collections::BTreeMap;

use http::{HeaderMap, StatusCode};
use regex::Regex;
use serde_json::json;
use totp_rs::{Builder, Secret};
use url::Url;

use super::{Bed, Client, Reply};

pub const PASSWORD: &str = "correct horse battery";
const ORIGIN: &str = "https://pay.example";

#[derive(Clone)]
pub struct Browser {
    pub base: String,
    pub http: reqwest::Client,
    pub cookies: BTreeMap<String, String>,
    pub page: Shown,
}

#[derive(Clone, Debug, Default)]
pub struct Shown {
    pub status: StatusCode,
    /// A path of the gateway's, or the whole of an address elsewhere, which is not followed.
    pub at: String,
    pub headers: HeaderMap,
    pub html: String,
}

impl Shown {
    pub fn value_of(&self, field: &str) -> Option<&str> {
        let pattern = Regex::new(&format!(r#"name="{field}" value="([^"]*)""#)).unwrap();
        Some(pattern.captures(&self.html)?.get(1)?.as_str())
    }

    /// A parameter of the address elsewhere that the browser was sent to.
    pub fn parameter(&self, name: &str) -> Option<String> {
        Url::parse(&self.at)
            .ok()?
            .query_pairs()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into_owned())
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.html.contains(words), "expected {words:?} in {self:#?}");
        self
    }

    pub fn asks_to_sign_in(&self) -> bool {
        self.at.starts_with("/console/sign-in")
    }
}

impl Browser {
    pub async fn open(&mut self, address: &str) -> &Shown {
        self.go(address, None).await
    }

    /// Posts to the present page, with its form token.
    pub async fn submit(&mut self, fields: &[(&str, &str)]) -> &Shown {
        let (at, token) = (
            self.page.at.clone(),
            self.page.value_of("form_token").map(str::to_owned),
        );
        let token = token.iter().map(|token| ("form_token", token.as_str()));
        self.post(
            &at,
            &fields.iter().copied().chain(token).collect::<Vec<_>>(),
        )
        .await
    }

    /// Submits twice, as a double tap does, and gives both pages. The browser never sees the first one's cookies.
    pub async fn double_tap(&mut self, fields: &[(&str, &str)]) -> [Shown; 2] {
        let mut first = self.clone();
        let (first, second) = tokio::join!(first.submit(fields), self.submit(fields));
        [first.clone(), second.clone()]
    }

    pub async fn post(&mut self, address: &str, fields: &[(&str, &str)]) -> &Shown {
        self.go(address, Some(serde_urlencoded::to_string(fields).unwrap()))
            .await
    }

    pub async fn sign_in(&mut self, name: &str, password: &str, code: &str) -> &Shown {
        self.post(
            "/console/sign-in",
            &[("name", name), ("password", password), ("totp", code)],
        )
        .await
    }

    /// Its sign-in, as a bearer of the API.
    pub fn client(&self, bed: &Bed) -> Client {
        bed.bearer(&self.cookies["__Host-lango"])
    }

    pub async fn set_pin(&mut self, pin: &str) -> &Shown {
        self.open("/console/account").await;
        self.submit(&[("action", "pin"), ("pin", pin), ("again", pin)])
            .await
    }

    /// Returns the seed.
    pub async fn set_authenticator(&mut self, bed: &Bed) -> String {
        let seed = self
            .open("/console/account")
            .await
            .value_of("seed")
            .unwrap()
            .to_owned();
        self.submit(&[
            ("action", "totp"),
            ("seed", &seed),
            ("totp", &bed.code(&seed)),
        ])
        .await
        .says("is set up");
        seed
    }

    async fn go(&mut self, address: &str, mut form: Option<String>) -> &Shown {
        self.page.at = address.trim_start_matches(ORIGIN).to_owned();
        while self.page.at.starts_with('/') {
            let url = format!("{}{}", self.base, self.page.at);
            let request = form.take().map_or(self.http.get(&url), |form| {
                self.http.post(&url).header("origin", ORIGIN).body(form)
            });
            let cookies: Vec<String> = self
                .cookies
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect();
            let response = request
                .header("cookie", cookies.join("; "))
                .send()
                .await
                .unwrap();
            (self.page.status, self.page.headers) = (response.status(), response.headers().clone());
            self.page.html = response.text().await.unwrap();
            for line in self.page.headers.get_all("set-cookie") {
                let cookie = cookie::Cookie::parse(line.to_str().unwrap()).unwrap();
                self.cookies
                    .insert(cookie.name().to_owned(), cookie.value().to_owned());
            }
            let Some(next) = self.page.headers.get("location") else {
                break;
            };
            next.to_str().unwrap().clone_into(&mut self.page.at);
        }
        &self.page
    }
}

impl Bed {
    pub fn browser(&self) -> Browser {
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none());
        Browser {
            base: self.base.clone(),
            http: http.build().unwrap(),
            cookies: BTreeMap::new(),
            page: Shown::default(),
        }
    }

    /// The first person to enrol, who has every scope.
    pub async fn first_person(&self, name: &str) -> Browser {
        self.enrolled(&self.person("installer"), name, "").await
    }

    pub async fn enrolled(&self, by: &Client, name: &str, scopes: &str) -> Browser {
        let added = by
            .post(
                "/api/users",
                json!({ "name": name, "scopes": scopes.split_whitespace().collect::<Vec<_>>() }),
            )
            .await;
        self.enrol(&added).await
    }

    /// Follows the link in the reply to an addition or a reset.
    pub async fn enrol(&self, added: &Reply) -> Browser {
        let mut browser = self.browser();
        browser
            .open(
                added.body["link"]
                    .as_str()
                    .unwrap_or_else(|| panic!("{added:?}")),
            )
            .await;
        assert_eq!(
            browser
                .submit(&[("password", PASSWORD), ("again", PASSWORD)])
                .await
                .status,
            200
        );
        browser
    }

    /// What an authenticator with this seed shows now.
    pub fn code(&self, seed: &str) -> String {
        let totp = Builder::new()
            .with_secret(Secret::try_from_base32(seed).unwrap())
            .build()
            .unwrap();
        totp.generate(self.clock.now().as_second().unsigned_abs())
            .to_string()
    }
}
