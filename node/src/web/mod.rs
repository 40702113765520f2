//! What `--http` serves: metrics, probes, and a status page that changes nothing and loads nothing from elsewhere.

mod metrics;
mod overview;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use http::header::{self, CONTENT_TYPE, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};

pub(crate) use self::metrics::Requests;
use crate::gateway::Attempts;
use crate::host::Host;
use crate::survey::{Detail, Survey};

/// However many pages are open, the nodes are asked no more often.
const SURVEY_LIFE: Duration = Duration::from_millis(500);
const ASKING_TIME: Duration = Duration::from_secs(2);
const READY_TIME: Duration = Duration::from_millis(800);

const FILES: [(&str, &str, &str); 3] = [
    ("/", "text/html; charset=utf-8", include_str!("page.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page.css")),
    ("/page.js", "text/javascript; charset=utf-8", include_str!("page.js")),
];
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";
const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

struct Web {
    host: Arc<Host>,
    last_survey: Mutex<Option<(Instant, Arc<Survey>)>>,
}

type Shared = State<Arc<Web>>;

pub(crate) fn routes(host: &Arc<Host>) -> Routes {
    let mut router = Router::new()
        .route("/page.json", get(async |web: Shared| Json(overview::of(&web.host, &*web.survey().await))))
        .route("/metrics", get(scrape))
        .route("/livez", get(async || "live\n"))
        .route("/readyz", get(readiness));
    for (path, kind, text) in FILES {
        router = router.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)));
    }
    router.with_state(Arc::new(Web { host: host.clone(), last_survey: Mutex::default() })).into()
}

/// Puts the guard's refusal in HTTP's terms, and tells browsers to keep every answer from other sites.
pub(crate) fn finish(outcome: Result<Response<Body>, Status>) -> Response<Body> {
    let mut response = outcome.unwrap_or_else(|refusal| {
        let text = format!("{}\n", refusal.message());
        let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="withy: any name, and a token as the password""#)];
        let response = match refusal.code() {
            Code::Unauthenticated => (StatusCode::UNAUTHORIZED, challenge, text).into_response(),
            Code::PermissionDenied => (StatusCode::FORBIDDEN, text).into_response(),
            Code::Unimplemented => (StatusCode::NOT_FOUND, text).into_response(),
            _ => (StatusCode::SERVICE_UNAVAILABLE, text).into_response(),
        };
        response.map(Body::new)
    });
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

impl Web {
    async fn survey(&self) -> Arc<Survey> {
        let mut last = self.last_survey.lock().await;
        if let Some((_, survey)) = last.as_ref().filter(|(at, _)| at.elapsed() < SURVEY_LIFE) {
            return survey.clone();
        }
        let survey = Arc::new(self.host.survey(Instant::now() + ASKING_TIME, Detail::Usage).await);
        last.insert((Instant::now(), survey)).1.clone()
    }
}

async fn scrape(web: Shared) -> impl IntoResponse {
    let kind = [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    metrics::encode(&web.host, &*web.survey().await)
        .map(|text| (kind, text))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn readiness(web: Shared) -> (StatusCode, String) {
    match why_not_ready(&web.host).await {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
    }
}

/// A node is ready if it runs its replicas, and a majority of the meta group has just answered it.
pub(crate) async fn why_not_ready(host: &Host) -> Option<&'static str> {
    if host.is_leaving() || host.stop.is_cancelled() {
        Some("stopping")
    } else if host.running().len() < host.store.groups().len() {
        Some("starting")
    } else if host.fresh_view(&mut Attempts::new(READY_TIME)).await.is_err() {
        Some("no majority of the meta group answers")
    } else {
        None
    }
}
