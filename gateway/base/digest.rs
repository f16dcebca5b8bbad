//! SHA-256 digests, written as lower-case hex.

use aws_lc_rs::digest::{Context, SHA256};

/// Digests a sequence of parts. Each is preceded by its length as eight big-endian bytes, so
/// no two different sequences share their input.
pub fn digest<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        let part = part.as_ref();
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    // `hex::encode` appends one `char` at a time, which takes as long as the digest itself.
    let mut text = [0; 64];
    hex::encode_to_slice(context.finish(), &mut text).expect("a digest is 32 bytes");
    String::from_utf8_lossy(&text).into_owned()
}

/// The first 64 bits of a digest, for an index.
pub fn short_digest(digest: &str) -> i64 {
    let start = digest.get(..16).unwrap_or(digest);
    u64::from_str_radix(start, 16)
        .unwrap_or_default()
        .cast_signed()
}

#[cfg(test)]
mod tests {
    use super::digest;

    #[test]
    fn moving_a_boundary_changes_the_digest() {
        assert_ne!(digest(["ab", "c"]), digest(["a", "bc"]));
    }

    /// Fingerprints and pins are digests of serialised `Value`s. A dependency that turned on
    /// serde_json's `preserve_order` would make them depend on the sender's key order.
    #[test]
    fn json_objects_serialise_with_sorted_keys() {
        let value: serde_json::Value =
            serde_json::from_str(r#"{"b":1,"a":{"d":1,"c":2}}"#).unwrap();
        assert_eq!(value.to_string(), r#"{"a":{"c":2,"d":1},"b":1}"#);
    }
}
