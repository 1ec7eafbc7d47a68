//! Fuzz checks of ZMTP frames, signed messages, and the envelopes of host requests.

#![allow(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use tenure::DoorLimits;
use tenure_support::fuzz::{Trickle, is_json, now, tree};
use tokio::io;

use crate::comms::envelope;
use crate::wire::zmtp::{self, Frames};
use crate::wire::{Channel, DELIMITER, Inbox, Key, Message};

pub fn check(input: &[u8]) {
    let [mode, split, knob, bytes @ ..] = input else { return };
    match mode % 3 {
        0 => check_frames(bytes, *split, usize::from(*knob)),
        1 => check_signed(bytes, *split, usize::from(*knob)),
        _ => check_envelope(bytes),
    }
}

fn key() -> Key {
    Key(Hmac::new_from_slice(b"key").unwrap())
}

fn receive(bytes: &[u8], split: u8, limit: usize) -> Option<Message> {
    now(Inbox::new(Frames::new(Trickle::new(bytes, split)), key(), limit).next())
}

fn check_frames(mut bytes: &[u8], split: u8, keep: usize) {
    assert!(receive(bytes, split, keep).is_none(), "nobody has signed it");
    let mut frames = Frames::new(Trickle::new(bytes, split));
    if now(zmtp::handshake(&mut frames, &mut io::sink(), Channel::IoPub)).is_ok() {
        assert_eq!((bytes[0], &bytes[12..16]), (0xff, &b"NULL"[..]));
    }

    let mut frames = Frames::new(Trickle::new(bytes, split));
    loop {
        let mut seen = Vec::new();
        let kept = now(async {
            let head = frames.head().await?;
            frames.body(&head, keep, |piece| seen.extend_from_slice(piece)).await
        });
        let Some(body) = split_off_frame(&mut bytes) else { return assert!(kept.is_err()) };
        assert_eq!(seen, body);
        assert_eq!(kept.unwrap(), body[body.len().saturating_sub(keep)..]);
    }
}

fn split_off_frame<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let width = if bytes.split_off_first()? & 2 == 0 { 1 } else { 8 };
    let size = bytes.split_off(..width)?.iter().fold(0, |size, it| size << 8 | usize::from(*it));
    bytes.split_off(..size)
}

fn check_signed(content: &[u8], split: u8, limit: usize) {
    let header = br#"{"msg_id":"1","msg_type":"comm_open"}"#;
    let signed: [&[u8]; 4] = [header, b"{}", b"{}", content];
    let mac = signed.iter().fold(key().0, Mac::chain_update);
    let signature = hex::encode(mac.finalize().into_bytes());
    let route = if content == DELIMITER { b"" } else { content };
    let mut bytes = Vec::new();
    zmtp::write_message(
        &mut bytes,
        &[&[route, DELIMITER, signature.as_bytes()], &signed[..]].concat(),
    );

    let message = receive(&bytes, split, limit).expect("it is signed");
    assert_eq!((&*message.kind, message.size), ("comm_open", content.len()));
    assert_eq!(message.is_whole(), content.len() <= limit);
    assert!(content.ends_with(&message.content));
    if let Some((_, asked)) = envelope::parse_open(&message, &DoorLimits::default()) {
        assert!(message.is_whole() || asked.is_err());
    }
    if !content.is_empty() {
        let at = bytes.len() - 1 - limit % content.len();
        bytes[at] ^= 1;
        assert!(receive(&bytes, split, limit).is_none(), "it was changed after it was signed");
    }
}

fn check_envelope(content: &[u8]) {
    let message = |content: &[u8]| {
        let [kind, id, parent] = Default::default();
        Message { kind, id, parent, content: content.into(), size: content.len() }
    };
    let (raw, limits) = (message(content), DoorLimits::default());
    if let Some((_, Ok(asked))) = envelope::parse_open(&raw, &limits) {
        assert!(is_json(&asked.params));
    }
    if let Some(comm) = envelope::parse_cancel(&raw) {
        assert_eq!(envelope::parse_close(&raw), Some(comm));
    }

    let Some(data) = tree(content) else { return };
    let content = str::from_utf8(content).unwrap();
    let open = format!(r#"{{"data":{content},"comm_id":"c","target_name":"host.request"}}"#);
    let Some(_) = tree(&open) else { return };
    let open = message(open.as_bytes());
    let (comm, asked) = envelope::parse_open(&open, &limits).expect("its caller needs an answer");
    assert_eq!((&*comm, asked.is_ok()), ("c", data["type"].is_string()));
    if let Ok(asked) = asked {
        let mut flat = data.clone();
        assert_eq!(flat.as_object_mut().unwrap().remove("type").unwrap(), asked.method);
        assert_eq!(tree(&*asked.params).as_ref(), Some(data.get("$params").unwrap_or(&flat)));
    }

    for is_wrapped in [false, true] {
        let reply = envelope::success(content, &data.to_string(), is_wrapped);
        let Some(reply) = tree(&reply) else { return assert!(is_json(&reply)) };
        let mut expected = match &data {
            Value::Object(_) if !is_wrapped => data.clone(),
            _ => json!({"$result": data}),
        };
        if let Some(own) = expected.as_object_mut().unwrap().insert("status".into(), "ok".into()) {
            expected["$status"] = own;
        }
        assert_eq!(reply, json!({"comm_id": content, "data": expected}));
    }
}
