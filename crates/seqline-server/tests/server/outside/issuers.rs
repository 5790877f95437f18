use aws_lc_rs::{
    encoding::AsDer,
    rsa::{KeyPair, KeySize},
};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, jwk::Jwk};
use seqline_server::{Issuer, PublicKey};
use seqline_testkit::{API_KEY, TOKEN_SECRET, eventually, token};
use serde_json::{Value, json};

use super::{Mock, json, millis, status};
use crate::world::World;

const ISS: &str = "https://login.example/";

struct Key {
    header: Header,
    private: EncodingKey,
    public_pem: String,
}

impl Key {
    fn new(algorithm: Algorithm, id: &str) -> Self {
        let (pair, read): (_, fn(&[u8]) -> _) = match algorithm {
            Algorithm::RS256 => {
                let der = KeyPair::generate(KeySize::Rsa2048).unwrap().as_der().unwrap();
                (rcgen::KeyPair::try_from(der.as_ref()), EncodingKey::from_rsa_pem)
            }
            Algorithm::ES256 => {
                (rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256), EncodingKey::from_ec_pem)
            }
            _ => (rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519), EncodingKey::from_ed_pem),
        };
        let (pair, mut header) = (pair.unwrap(), Header::new(algorithm));
        header.kid = Some(id.into());
        Self { header, private: read(pair.serialize_pem().as_bytes()).unwrap(), public_pem: pair.public_key_pem() }
    }

    fn sign(&self, changes: Value) -> String {
        let mut claims = json!({"sub": "alice", "exp": 4e9, "iss": ISS, "aud": ["other", "chat"]});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        jsonwebtoken::encode(&self.header, &claims, &self.private).unwrap()
    }

    fn jwk(&self) -> Jwk {
        let readers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
        let public = readers.iter().find_map(|read| read(self.public_pem.as_bytes()).ok()).unwrap();
        let mut jwk = Jwk::from_decoding_key(&public, Some(self.header.alg)).unwrap();
        jwk.common.key_id.clone_from(&self.header.kid);
        jwk
    }
}

fn world(adjust: impl FnOnce(&mut Issuer)) -> World {
    let mut issuer = Issuer::default();
    (issuer.iss, issuer.audiences) = (ISS.into(), vec!["chat".into()]);
    adjust(&mut issuer);
    World::with(|config, _| config.issuers = vec![issuer])
}

async fn hello(world: &World, token: &str) -> String {
    let frame = world.connect().ask(json!({"type": "hello", "token": token})).await;
    frame["code"].as_str().or(frame["type"].as_str()).unwrap().into()
}

#[tokio::test]
async fn each_algorithm_works_by_public_key_and_by_key_set_with_iss_and_aud_checked() {
    let keys = [Algorithm::RS256, Algorithm::ES256, Algorithm::EdDSA].map(|algorithm| Key::new(algorithm, "k"));
    let set = json!({"keys": [{"kty": "unheard-of"}, keys[0].jwk(), keys[1].jwk(), keys[2].jwk()]});
    let mock = Mock::start(move |_| json(set.clone())).await;
    let by_key =
        world(|issuer| issuer.keys = keys.iter().map(|key| PublicKey::from_pem(&key.public_pem).unwrap()).collect());
    for world in [by_key, world(|issuer| issuer.jwks_url = mock.url.parse().ok())] {
        for key in &keys {
            for good in [json!({}), json!({"aud": "chat"})] {
                assert_eq!(hello(&world, &key.sign(good)).await, "welcome");
            }
            for bad in [json!({"aud": "other"}), json!({"aud": null}), json!({"iss": "x"}), json!({"iss": null})] {
                assert_eq!(hello(&world, &key.sign(bad)).await, "unauthorized");
            }
            let as_secret = EncodingKey::from_secret(key.public_pem.as_bytes()).unwrap();
            let confused = Key { header: Header::default(), private: as_secret, public_pem: String::new() };
            assert_eq!(hello(&world, &confused.sign(json!({}))).await, "unauthorized");
        }
        assert_eq!(hello(&world, &token("bob")).await, "welcome");
    }
    assert_eq!(mock.calls().len(), 1);
}

#[tokio::test]
async fn a_rotation_is_followed_and_the_last_good_set_outlasts_an_outage() {
    let [old, new, unknown] = ["old", "new", "unknown"].map(|id| Key::new(Algorithm::ES256, id));
    let serve = |key: &Key| {
        let set = json!({"keys": [key.jwk()]});
        move |_: &super::Call| json(set.clone())
    };
    let mock = Mock::start(serve(&old)).await;
    let world = world(|issuer| (issuer.jwks_url, issuer.refresh) = (mock.url.parse().ok(), millis(1)));
    let [old_token, new_token, unknown_token] = [&old, &new, &unknown].map(|key| key.sign(json!({})));
    assert_eq!(hello(&world, &old_token).await, "welcome");
    mock.behave(serve(&new));
    assert_eq!([hello(&world, &new_token).await, hello(&world, &old_token).await], ["welcome", "unauthorized"]);

    mock.behave(|_| status(404));
    assert_eq!(
        [hello(&world, &unknown_token).await, hello(&world, &new_token).await],
        ["backend_unavailable", "welcome"]
    );
    mock.behave(serve(&old));
    eventually("a withdrawn key is dropped unasked", async || hello(&world, &new_token).await == "unauthorized").await;
}

#[tokio::test]
async fn old_and_new_keys_and_secrets_overlap() {
    let world = World::with(|config, _| {
        (config.api_key, config.token_secret) = ("a new key".into(), "a new secret".into());
        (config.extra_api_keys, config.extra_token_secrets) = (vec![API_KEY.into()], vec![TOKEN_SECRET.into()]);
    });
    let private = EncodingKey::from_secret(b"a new secret").unwrap();
    let new_token = Key { header: Header::default(), private, public_pem: String::new() }.sign(json!({}));
    for credential in [API_KEY, "a new key", &token("alice"), &new_token] {
        assert_eq!(hello(&world, credential).await, "welcome");
    }
    assert_eq!(hello(&world, "another key").await, "unauthorized");
}
