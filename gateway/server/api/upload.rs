//! Operations whose body is a file, and whose other input is in the query.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;

use super::operation::OperationInput;
use super::{Reply, invalid};
use crate::base::sheet;
use crate::model::reason::Code;
use crate::server::App;
use crate::server::http::read_body_within;

/// Enough for the largest file at one megabit a second.
pub const UPLOAD_TIMEOUT: Duration = Duration::from_secs(300);
/// A form that is sent twice cancels its first upload, whose permit then takes a moment to return.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Upload<Query> {
    pub query: Query,
    pub bytes: Vec<u8>,
    pub permit: UploadPermit,
}

/// A file is far larger than the load shedder allows for, so a node takes one at a time.
pub struct UploadPermit {
    _permit: OwnedSemaphorePermit,
}

impl UploadPermit {
    pub async fn acquire(app: &App) -> Reply<Self> {
        match tokio::time::timeout(PERMIT_TIMEOUT, app.uploads.clone().acquire_owned()).await {
            Ok(Ok(_permit)) => Ok(Self { _permit }),
            _ => Err(Code::WrongState
                .because("Another file is being uploaded. Try again when it has finished.")),
        }
    }
}

impl<Query: DeserializeOwned + JsonSchema + Send + 'static> OperationInput for Upload<Query> {
    type Described = Query;
    const IS_UPLOAD: bool = true;

    async fn read(app: Arc<App>, request: Request) -> Reply<Self> {
        let query = serde_urlencoded::from_str(request.uri().query().unwrap_or_default())
            .map_err(invalid)?;
        let permit = UploadPermit::acquire(&app).await?;
        let body = read_body_within(sheet::MAX_BYTES, UPLOAD_TIMEOUT, request.into_body()).await;
        let bytes = body.map_err(|(_, cause)| invalid(cause))?.into();
        Ok(Self {
            query,
            bytes,
            permit,
        })
    }
}
