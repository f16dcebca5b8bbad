//! The OAuth scopes that Lango knows. They match whole, and none implies another.

pub const STATUS: &str = "payments:status";
pub const QUOTE: &str = "payments:quote";
pub const EXECUTE: &str = "payments:execute";
pub const DECIDE: &str = "approvals:decide";
pub const ADMIN: &str = "admin:budget";
pub const COMPLIANCE: &str = "compliance:read";

/// What an agent normally asks for.
pub const AGENT: [&str; 3] = [STATUS, QUOTE, EXECUTE];
/// What only people should hold.
pub const PEOPLE: [&str; 3] = [DECIDE, ADMIN, COMPLIANCE];

pub fn known() -> impl Iterator<Item = &'static str> {
    AGENT.into_iter().chain(PEOPLE)
}

/// RFC 6749's `scope-token`. Such text is also safe inside a quoted header parameter.
pub fn is_well_formed(scope: &str) -> bool {
    !scope.is_empty()
        && scope
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && byte != b'"' && byte != b'\\')
}
