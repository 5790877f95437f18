//! Encrypts a push for one browser, as RFC 8291 says: one record of `aes128gcm`.

use aws_lc_rs::{
    aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey},
    agreement::{self, ECDH_P256, PrivateKey, UnparsedPublicKey},
    hmac, rand,
};

const RECORD_BYTES: u32 = 4096;
/// Follows the plaintext of the last record.
const DELIMITER: u8 = 2;

/// `None` if the browser's key is not on the curve.
pub(super) fn seal(theirs: &[u8; 65], auth: &[u8; 16], plaintext: &[u8]) -> Option<Vec<u8>> {
    let (private, mut salt) = (PrivateKey::generate(&ECDH_P256).ok()?, [0; 16]);
    rand::fill(&mut salt).ok()?;
    let ours = private.compute_public_key().ok()?;
    let info = [b"WebPush: info\0", &theirs[..], ours.as_ref()].concat();
    let peer = UnparsedPublicKey::new(&ECDH_P256, theirs);
    let secret = agreement::agree(&private, peer, (), |shared| Ok(derive(auth, shared, &info))).ok()?;
    let key = derive(&salt, secret.as_ref(), b"Content-Encoding: aes128gcm\0");
    let nonce = derive(&salt, secret.as_ref(), b"Content-Encoding: nonce\0");

    let key = LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &key.as_ref()[..16]).ok()?);
    let (nonce, mut record) =
        (Nonce::try_assume_unique_for_key(&nonce.as_ref()[..12]).ok()?, [plaintext, &[DELIMITER]].concat());
    key.seal_in_place_append_tag(nonce, Aad::empty(), &mut record).ok()?;
    Some([&salt[..], &RECORD_BYTES.to_be_bytes(), &[ours.as_ref().len() as u8], ours.as_ref(), &record].concat())
}

/// HKDF with SHA-256, for up to 32 bytes.
fn derive(salt: &[u8], secret: &[u8], info: &[u8]) -> hmac::Tag {
    let mac = |key: &[u8], data: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), data);
    mac(mac(salt, secret).as_ref(), &[info, &[1]].concat())
}
