//! What `--http` serves: metrics, probes, and a status page.
//!
//! No route changes anything, and the page loads nothing from elsewhere.

mod metrics;
mod overview;

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use futures::future::OptionFuture;
use http::header::{self, CONTENT_TYPE, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};

pub(crate) use self::metrics::{Metrics, RequestMetrics};
use super::Readiness;
use crate::cluster::{ClusterReport, Detail};
use crate::context::Context;
use crate::handle::{ListQueries, Requester};
use crate::routing::Reports;

/// How long a cluster report is cached. However many pages are open, the nodes are asked no more
/// often.
const REPORT_LIFE: Duration = Duration::from_millis(500);
/// How long gathering one may take.
const ASKING_TIME: Duration = Duration::from_secs(2);

/// A part of the status page, which is built into the binary.
struct StaticFile {
    path: &'static str,
    content_type: &'static str,
    text: &'static str,
}

const FILES: [StaticFile; 3] = [
    StaticFile {
        path: "/",
        content_type: "text/html; charset=utf-8",
        text: include_str!("page.html"),
    },
    StaticFile {
        path: "/page.css",
        content_type: "text/css; charset=utf-8",
        text: include_str!("page.css"),
    },
    StaticFile {
        path: "/page.js",
        content_type: "text/javascript; charset=utf-8",
        text: include_str!("page.js"),
    },
];
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; frame-ancestors 'none'";
/// Every answer has these, which tell browsers to keep it from other sites and from caches.
const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
    (
        HeaderName::from_static("cross-origin-resource-policy"),
        "same-origin",
    ),
];

pub(crate) struct Web {
    context: Arc<Context>,
    reports: Reports,
    readiness: Arc<Readiness>,
    metrics: Metrics,
    queries: Option<ListQueries>,
    last_report: Mutex<Option<(Instant, Arc<ClusterReport>)>>,
}

type Shared = State<Arc<Web>>;

impl Web {
    pub fn new(
        context: Arc<Context>,
        reports: Reports,
        readiness: Arc<Readiness>,
        metrics: Metrics,
        queries: Option<ListQueries>,
    ) -> Self {
        Self {
            context,
            reports,
            readiness,
            metrics,
            queries,
            last_report: Mutex::default(),
        }
    }

    pub(super) fn into_routes(self) -> Routes {
        let mut router = Router::new()
            .route("/page.json", get(page_data))
            .route("/metrics", get(scrape))
            .route("/livez", get(async || "live\n"))
            .route("/readyz", get(readiness));
        for StaticFile {
            path,
            content_type,
            text,
        } in FILES
        {
            let serve = async move || ([(CONTENT_TYPE, content_type)], text);
            router = router.route(path, get(serve));
        }
        router.with_state(Arc::new(self)).into()
    }

    async fn recent_report(&self) -> Arc<ClusterReport> {
        let mut last = self.last_report.lock().await;
        if let Some((at, report)) = &*last
            && at.elapsed() < REPORT_LIFE
        {
            return report.clone();
        }
        let deadline = Instant::now() + ASKING_TIME;
        let report = Arc::new(self.reports.gather(deadline, Detail::Usage).await);
        *last = Some((Instant::now(), report.clone()));
        report
    }
}

/// The answer that leaves `--http`: a handler's, or the guard's refusal.
pub(crate) fn finish(outcome: Result<Response<Body>, Status>) -> Response<Body> {
    let mut response = outcome.unwrap_or_else(|refusal| refusal_in_http(&refusal));
    for (name, value) in HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

fn refusal_in_http(refusal: &Status) -> Response<Body> {
    let text = format!("{}\n", refusal.message());
    // It makes a browser ask its user for the token.
    let challenge = [(
        header::WWW_AUTHENTICATE,
        r#"Basic realm="withy: any name, and a token as the password""#,
    )];
    let response = match refusal.code() {
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, challenge, text).into_response(),
        Code::PermissionDenied => (StatusCode::FORBIDDEN, text).into_response(),
        Code::Unimplemented => (StatusCode::NOT_FOUND, text).into_response(),
        _ => (StatusCode::SERVICE_UNAVAILABLE, text).into_response(),
    };
    response.map(Body::new)
}

async fn page_data(web: Shared, Extension(requester): Extension<Requester>) -> impl IntoResponse {
    let queries = OptionFuture::from(web.queries.as_ref().map(|list| list(requester)));
    let (report, queries) = tokio::join!(web.recent_report(), queries);
    Json(overview::of(
        &web.context,
        &report,
        &queries.unwrap_or_default(),
    ))
}

async fn scrape(web: Shared) -> impl IntoResponse {
    let report = web.recent_report().await;
    match web.metrics.encode(&report) {
        Ok(text) => Ok(([(CONTENT_TYPE, OPEN_METRICS)], text)),
        Err(_) => Err(StatusCode::INTERNAL_SERVER_ERROR),
    }
}

async fn readiness(web: Shared) -> (StatusCode, String) {
    match web.readiness.why_not().await {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
    }
}
