//! Values on their way to and from PostgreSQL.

use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::ledger::{StoreError, Stored};
use crate::store::connection::{ColumnType, Param, Row};

type Converted<T> = Result<T, Box<dyn Error + Sync + Send>>;

/// PostgreSQL's text cannot hold NUL, and an agent's can. So NUL is stored as `\x01\x01` and `\x01`
/// as `\x01\x02`, which keeps texts apart and in order. JSON holds neither, and is stored as it is.
const ESCAPE: char = '\x01';

/// A [`Param`] that owns its text.
#[derive(Debug)]
pub(super) enum Cell {
    Null,
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Cell {
    pub fn sql_type(&self) -> Type {
        match self {
            // The server works out whether bytes are a UUID, which has the same binary form.
            Self::Null | Self::Bytes(_) => Type::UNKNOWN,
            Self::Integer(_) => Type::INT8,
            Self::Text(_) => Type::TEXT,
        }
    }
}

pub(super) fn array_of(column: ColumnType) -> Type {
    match column {
        ColumnType::Integer => Type::INT8_ARRAY,
        ColumnType::Text => Type::TEXT_ARRAY,
        ColumnType::Bytes => Type::BYTEA_ARRAY,
        ColumnType::Id => Type::UUID_ARRAY,
    }
}

impl From<&Param<'_>> for Cell {
    fn from(param: &Param<'_>) -> Self {
        match *param {
            Param::Null => Self::Null,
            Param::Integer(number) => Self::Integer(number),
            Param::Text(text) => Self::Text(text.to_owned()),
            Param::Bytes(bytes) => Self::Bytes(bytes.to_owned()),
        }
    }
}

impl ToSql for Cell {
    fn to_sql(&self, wanted: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(wanted, out),
            Self::Text(text) if !text.contains(['\0', ESCAPE]) => text.to_sql_checked(wanted, out),
            Self::Text(text) => text
                .replace(ESCAPE, "\x01\x02")
                .replace('\0', "\x01\x01")
                .to_sql_checked(wanted, out),
            Self::Bytes(bytes) => bytes.to_sql(&Type::BYTEA, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Cell {
    fn from_sql(given: &Type, raw: &[u8]) -> Converted<Self> {
        Ok(match *given {
            Type::INT8 => Self::Integer(i64::from_sql(given, raw)?),
            Type::INT4 => Self::Integer(i32::from_sql(given, raw)?.into()),
            Type::UUID | Type::BYTEA => Self::Bytes(raw.to_owned()),
            _ => Self::Text(
                <&str>::from_sql(given, raw)?
                    .replace("\x01\x01", "\0")
                    .replace("\x01\x02", "\x01"),
            ),
        })
    }

    fn from_sql_null(_: &Type) -> Converted<Self> {
        Ok(Self::Null)
    }

    fn accepts(given: &Type) -> bool {
        matches!(
            *given,
            Type::INT8 | Type::INT4 | Type::UUID | Type::BYTEA | Type::TEXT
        )
    }
}

impl Row for Vec<Cell> {
    fn value(&self, column: usize) -> Stored<Param<'_>> {
        Ok(
            match self
                .get(column)
                .ok_or_else(|| StoreError::Corrupt(format!("a row has no column {column}")))?
            {
                Cell::Null => Param::Null,
                Cell::Integer(number) => Param::Integer(*number),
                Cell::Text(text) => Param::Text(text),
                Cell::Bytes(bytes) => Param::Bytes(bytes),
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{ProptestConfig, proptest};
    use proptest::test_runner::RngSeed;

    use super::{BytesMut, Cell, FromSql, ToSql, Type};

    fn stored(text: &str) -> BytesMut {
        let mut bytes = BytesMut::new();
        Cell::Text(text.to_owned())
            .to_sql(&Type::TEXT, &mut bytes)
            .unwrap();
        bytes
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(402), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_text_is_stored_without_nul_in_order_and_comes_back(a in "[\0-\x03é]{0,6}", b in "[\0-\x03é]{0,6}") {
            assert!(!stored(&a).contains(&0));
            assert_eq!(stored(&a).cmp(&stored(&b)), a.cmp(&b));
            assert!(matches!(Cell::from_sql(&Type::TEXT, &stored(&a)).unwrap(), Cell::Text(text) if text == a));
        }
    }
}
