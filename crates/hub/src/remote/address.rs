//! Where a redirect leads, and which servers are trusted with the token.

use ureq::http::Uri;

use crate::ENDPOINT;

/// A mirror may send a request on to the hub itself.
const HUB_ADDRESSES: [&str; 2] = [ENDPOINT, "https://hf.co"];

/// Whether `url` is on `endpoint` or on the hub itself. Another port or scheme is another server.
pub(super) fn is_hub(endpoint: &str, url: &str) -> bool {
    let mut known = [endpoint].into_iter().chain(HUB_ADDRESSES).filter_map(origin);
    origin(url).is_some_and(|own| known.any(|known| known == own))
}

/// Resolves a `Location` header in the response to `url`.
pub(super) fn resolve(url: &str, location: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or(url);
    let slash = |number| url.match_indices('/').nth(number).map_or(url.len(), |(place, _)| place);
    let kept = match location {
        _ if location.starts_with("//") => slash(0),
        _ if location.starts_with('/') => slash(2),
        _ if location.split(['/', '?']).next().is_some_and(|start| start.ends_with(':')) => 0,
        _ => url.rfind('/').map_or(0, |last| last + 1),
    };
    format!("{}{location}", &url[..kept])
}

fn origin(url: &str) -> Option<(String, String, u16)> {
    let url: Uri = url.parse().ok()?;
    let scheme = url.scheme_str()?.to_lowercase();
    let port = url.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    Some((scheme, url.host()?.to_lowercase(), port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_endpoint_and_the_hub_are_trusted() {
        let is_trusted = |url| is_hub("https://mirror.example/hub", url);
        assert!(is_trusted("https://MIRROR.example:443/a") && is_trusted(ENDPOINT));
        assert!(!is_trusted("https://mirror.example:9000/a"));
        assert!(!is_trusted("http://mirror.example/a"));
        assert!(!is_trusted("https://mirror.example@store.example/a"));
    }

    #[test]
    fn every_form_of_a_location_is_resolved() {
        let cases = [
            ("http://b.example/z", "http://b.example/z"),
            ("//b.example/z", "https://b.example/z"),
            ("/z?to=http://c", "https://a.example/z?to=http://c"),
            ("z", "https://a.example/x/z"),
        ];
        for (location, expected) in cases {
            assert_eq!(resolve("https://a.example/x/y?q=/", location), expected);
        }
    }
}
