//! Checks a user's JWT.

use jsonwebtoken::{Algorithm, DecodingKey, Validation, errors::ErrorKind};
use seqline_protocol::{Error, ErrorCode, Grants, UserId};
use serde::Deserialize;
use serde_json::Value;

use super::Identity;

/// A token made just now by a backend whose clock runs ahead is still good. Its expiry gets no such grace.
const NOT_BEFORE_LEEWAY_MS: u64 = 60_000;

pub(super) struct Verifier {
    key: DecodingKey,
    validation: Validation,
}

impl Verifier {
    pub(super) fn new(secret: &str) -> Self {
        // The library checks only the signature: it would read the clock itself, and its errors name no claim.
        let mut validation = Validation::new(Algorithm::HS256);
        validation.required_spec_claims.clear();
        validation.validate_exp = false;
        validation.validate_aud = false;
        Self { key: DecodingKey::from_secret(secret.as_bytes()).expect("the token secret is not empty"), validation }
    }

    pub(super) fn verify(&self, token: &str, now_ms: u64) -> Result<Identity, Error> {
        let claims: Value = jsonwebtoken::decode(token, &self.key, &self.validation).map_err(unreadable)?.claims;
        let time_ms = |seconds: f64| (seconds * 1000.0) as u64;
        let expires_ms = time_ms(claim(&claims, "exp")?);
        if expires_ms <= now_ms {
            let message = format!("the token expired {} s ago; get a new one", (now_ms - expires_ms) / 1000);
            return Err(Error::new(ErrorCode::TokenExpired, message));
        }
        if claim::<Option<f64>>(&claims, "nbf")?.is_some_and(|start| time_ms(start) > now_ms + NOT_BEFORE_LEEWAY_MS) {
            return Err(Error::new(ErrorCode::Unauthorized, "the token's `nbf` is still in the future"));
        }
        let id: UserId = claim(&claims, "sub")?;
        let grants = claim::<Option<Grants>>(&claims, "seqline")?.unwrap_or_default();
        Ok(Identity::User { own: id.channel().ok(), id, grants, expires_ms })
    }
}

fn claim<'a, T: Deserialize<'a>>(claims: &'a Value, name: &str) -> Result<T, Error> {
    T::deserialize(&claims[name]).map_err(|cause| {
        let problem = if claims[name].is_null() { "is missing".into() } else { format!("is wrong: {cause}") };
        Error::new(ErrorCode::Unauthorized, format!("the token's `{name}` {problem}"))
    })
}

fn unreadable(cause: jsonwebtoken::errors::Error) -> Error {
    let message = match cause.kind() {
        ErrorKind::InvalidSignature => "the token's signature is wrong; sign it with this server's token secret".into(),
        ErrorKind::InvalidAlgorithm => "the token must be signed with HS256".into(),
        ErrorKind::InvalidToken => "the credential is neither the API key nor a JWT".into(),
        _ => format!("the token is malformed: {cause}"),
    };
    Error::new(ErrorCode::Unauthorized, message)
}
