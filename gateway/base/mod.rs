//! General-purpose modules that know nothing of payments.

pub mod clock;
pub mod current;
pub mod digest;
pub mod duration;
pub mod files;
pub mod issuer_metadata;
pub mod json;
pub mod json_text;
pub mod key_permissions;
pub mod media_type;
pub mod outbound;
pub mod progress;
pub mod proxy;
pub mod redact;
pub mod secret;
pub mod sheet;
pub mod shipped;
pub mod source;
pub mod tasks;
pub mod text;
pub mod tls;
