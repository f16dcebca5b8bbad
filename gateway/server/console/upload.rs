//! Reads a form that has a file in it.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequest, Request};
use axum::response::Response;
use http::{Method, header};
use multer::{Constraints, Multipart, SizeLimit};

use super::request::AuthenticatedRequest;
use crate::base::sheet::MAX_BYTES;
use crate::server::App;
use crate::server::api::upload::{UPLOAD_TIMEOUT, UploadPermit};
use crate::server::api::{Reply, invalid};

const FILE_FIELD: &str = "file";
const MAX_OTHER_BYTES: u64 = 16 * 1024;

pub struct UploadedFile {
    pub name: String,
    pub bytes: Vec<u8>,
    pub permit: UploadPermit,
}

/// The request, with the form's other fields, and the file. The session and its scope are checked
/// before the body is read, and the form's token after.
pub async fn read(
    app: &Arc<App>,
    request: Request,
    any_of: &[&str],
) -> Result<(AuthenticatedRequest, Reply<UploadedFile>), Response> {
    let (parts, body) = request.into_parts();
    let mut without_form = Request::from_parts(parts.clone(), Body::empty());
    *without_form.method_mut() = Method::GET;
    let session = AuthenticatedRequest::from_request(without_form, app).await?;
    if let Err(refusal) = session.needs(any_of) {
        return Ok((session, Err(refusal)));
    }
    let content_type = parts.headers.get(header::CONTENT_TYPE);
    let content_type = content_type
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    let reading = tokio::time::timeout(UPLOAD_TIMEOUT, fields(app, content_type, body));
    let (form, file) = match reading
        .await
        .unwrap_or_else(|_| Err(invalid("the file took too long to arrive")))
    {
        Ok(read) => read,
        Err(refusal) => return Ok((session, Err(refusal))),
    };
    let request = AuthenticatedRequest::from_request(Request::from_parts(parts, form.into()), app);
    Ok((request.await?, Ok(file)))
}

/// The other fields, encoded as an ordinary form, and the file.
async fn fields(app: &App, content_type: &str, body: Body) -> Reply<(String, UploadedFile)> {
    let unreadable = |error| match error {
        multer::Error::FieldSizeExceeded { .. } | multer::Error::StreamSizeExceeded { .. } => {
            invalid(format!(
                "a file may be {} MB at most; split it",
                MAX_BYTES >> 20
            ))
        }
        other => invalid(other),
    };
    let boundary = multer::parse_boundary(content_type).map_err(unreadable)?;
    let permit = UploadPermit::acquire(app).await?;
    let limit = SizeLimit::new()
        .whole_stream(MAX_BYTES as u64 + MAX_OTHER_BYTES)
        .per_field(MAX_OTHER_BYTES)
        .for_field(FILE_FIELD, MAX_BYTES as u64);
    let mut multipart = Multipart::with_constraints(
        body.into_data_stream(),
        boundary,
        Constraints::new().size_limit(limit),
    );
    let (mut others, mut name, mut bytes) = (Vec::new(), String::new(), Vec::new());
    while let Some(mut field) = multipart.next_field().await.map_err(unreadable)? {
        let field_name = field.name().unwrap_or_default().to_owned();
        if field_name != FILE_FIELD {
            others.push((field_name, field.text().await.map_err(unreadable)?));
            continue;
        }
        field.file_name().unwrap_or_default().clone_into(&mut name);
        while let Some(chunk) = field.chunk().await.map_err(unreadable)? {
            bytes.extend_from_slice(&chunk);
        }
    }
    let form = serde_urlencoded::to_string(others).map_err(invalid)?;
    Ok((
        form,
        UploadedFile {
            name,
            bytes,
            permit,
        },
    ))
}
