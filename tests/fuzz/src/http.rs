//! A request to the metrics page.

use wiresum_dataplane::metrics::respond;

use crate::Target;

const PAGE: &str = "sums 1\n";

pub const TARGET: Target = Target {
    name: "http",
    run,
    seeds: || {
        vec![
            b"GET /metrics HTTP/1.1\r\nHost: switch\r\n\r\n".to_vec(),
            b"HEAD /metrics?name=x HTTP/1.0\n\n".to_vec(),
        ]
    },
};

/// Every answer is whole, and only a request for the page gets it.
fn run(request: &[u8]) -> bool {
    let Some(answer) = respond(request, || PAGE.to_owned()) else {
        assert!(!request.windows(4).any(|end| end == b"\r\n\r\n"));
        return false;
    };
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    let is_served = head.starts_with("HTTP/1.1 200 ");
    let is_get = request.starts_with(b"GET /metrics");
    assert!(!is_served || is_get || request.starts_with(b"HEAD /metrics"));
    assert_eq!(body, if is_served && is_get { PAGE } else { "" });
    let length = if is_served { PAGE.len() } else { 0 };
    assert!(head.contains(&format!("Content-Length: {length}\r\n")));
    is_served
}
