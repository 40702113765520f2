//! The files under a prefix in an S3-compatible store.
//!
//! Only credentials from the environment are used. Without them the library would ask an instance
//! metadata service, and so act under an identity that nobody chose.

use std::net::{Ipv4Addr, Ipv6Addr};

use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting, Checksum};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use withy_model::{Error, Reason, Result};

pub(crate) struct Bucket {
    pub store: AmazonS3,
    pub prefix: Path,
}

impl Bucket {
    /// `address` is what follows `s3://`.
    pub fn new(address: &str) -> Result<Self> {
        let (name, prefix) = address.split_once('/').unwrap_or((address, ""));
        if !is_name(name) {
            return Err(Error::invalid(
                "the bucket's name is missing or malformed; write s3://BUCKET/PREFIX",
            ));
        }
        let prefix = Path::parse(prefix)
            .map_err(|cause| Error::invalid(format!("the prefix is malformed: {cause}")))?;
        let builder = AmazonS3Builder::from_env().with_bucket_name(name);
        check_credentials(&builder)?;
        let setting = |key: Setting| builder.get_config_value(&key);
        if setting(Setting::Region).is_some_and(|region| !is_name(&region)) {
            return Err(Error::invalid(
                "AWS_REGION is malformed; write it as in eu-west-1",
            ));
        }
        let endpoint = setting(Setting::S3Endpoint).or_else(|| setting(Setting::Endpoint));
        if endpoint.as_deref().is_some_and(|url| !is_endpoint(url)) {
            return Err(Error::invalid(
                "AWS_ENDPOINT_URL is malformed; write https://HOST[:PORT], or with http://",
            ));
        }
        let allows_http = endpoint.is_some_and(|url| url.starts_with("http://"));
        // A bucket with Object Lock refuses an upload that has no checksum.
        let builder = builder
            .with_allow_http(allows_http)
            .with_checksum_algorithm(Checksum::SHA256);
        let store = builder
            .build()
            .map_err(|cause| Error::invalid(cause.to_string()))?;
        Ok(Self { store, prefix })
    }

    pub async fn is_empty(&self) -> Result<bool> {
        // The library gives no cause for a refused listing, as it does for one object. So that is
        // asked first: if the store answers at all, a listing fails by the user's mistake, such as a
        // bucket that does not exist.
        let probe = self.store.head(&self.prefix.clone().join("probe")).await;
        if let Err(error) = probe.map_err(failure)
            && error.reason == Reason::Unreachable
        {
            return Err(error);
        }
        let refused = |cause: object_store::Error| Error::invalid(cause.to_string());
        let mut objects = self.store.list(Some(&self.prefix));
        while let Some(object) = objects.try_next().await.map_err(refused)? {
            // An S3 web console makes a folder by putting an empty object at `prefix/`, which is
            // listed without its slash.
            let is_marker = object.size == 0 && object.location == self.prefix;
            if !is_marker {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub async fn write(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let path = self.prefix.clone().join(name);
        self.store.put(&path, bytes.into()).await.map_err(failure)?;
        Ok(())
    }

    pub async fn read(&self, name: &str, limit_bytes: u64) -> Result<Option<Vec<u8>>> {
        let path = self.prefix.clone().join(name);
        let mut parts = match self.store.get(&path).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found.map_err(failure)?.into_stream(),
        };
        let mut bytes = Vec::new();
        while bytes.len() as u64 <= limit_bytes {
            let Some(part) = parts.try_next().await.map_err(failure)? else {
                break;
            };
            bytes.extend_from_slice(&part);
        }
        Ok(Some(bytes))
    }
}

/// Refuses credentials that are missing, or that could not be sent in a request's header.
fn check_credentials(builder: &AmazonS3Builder) -> Result<()> {
    let setting = |key: Setting| builder.get_config_value(&key).unwrap_or_default();
    let key_id = setting(Setting::AccessKeyId);
    if key_id.is_empty() || setting(Setting::SecretAccessKey).is_empty() {
        return Err(Error::invalid(
            "S3 needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. No other \
             source is tried",
        ));
    }
    // These two go into a request as they are, and the library panics on one that is malformed.
    let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_graphic());
    if !is_plain(&key_id) || !is_plain(&setting(Setting::Token)) {
        return Err(Error::invalid(
            "AWS_ACCESS_KEY_ID or AWS_SESSION_TOKEN holds a space or is not plain ASCII",
        ));
    }
    Ok(())
}

/// Whether `text` can stand in a URL unescaped, as a bucket, a region, a host or a path segment.
fn is_name(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
}

/// Whether `url` is only a scheme, a host, a port and a path. A password is not allowed in it,
/// since error messages show the URL.
fn is_endpoint(url: &str) -> bool {
    let Some(rest) = url
        .strip_prefix("https://")
        .or_else(|| url.strip_prefix("http://"))
    else {
        return false;
    };
    let (address, path) = rest.split_once('/').unwrap_or((rest, ""));
    let host = match address.rsplit_once(':') {
        Some((host, port)) if !port.starts_with('+') && port.parse::<u16>().is_ok() => host,
        _ => address,
    };
    let is_host = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(inner) => inner.parse::<Ipv6Addr>().is_ok(),
        None if host.chars().all(|c| c.is_ascii_digit() || c == '.') => {
            host.parse::<Ipv4Addr>().is_ok()
        }
        None => is_name(host),
    };
    is_host && path.split_terminator('/').all(is_name)
}

/// Tells a wrong location or wrong credentials, which the user must correct, from a failure that
/// may pass.
pub(crate) fn failure(cause: object_store::Error) -> Error {
    use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
    let reason = match cause {
        NotFound { .. } | PermissionDenied { .. } | Unauthenticated { .. } => {
            Reason::InvalidArgument
        }
        _ => Reason::Unreachable,
    };
    Error::new(reason, cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::is_endpoint;

    #[test]
    fn an_endpoint_is_a_plain_url() {
        for url in [
            "https://s3.example",
            "http://127.0.0.1:8333/",
            "http://[::1]",
            "http://[::1]:80/a/b/",
        ] {
            assert!(is_endpoint(url), "{url}");
        }
        for rest in [
            "",
            "host:port",
            "host:70000",
            "1.2.3.999",
            "me:secret@host",
            "[::1",
            "host/a b",
            "host?a",
        ] {
            assert!(!is_endpoint(&format!("http://{rest}")), "{rest}");
        }
        assert!(!is_endpoint("s3.example"));
    }
}
