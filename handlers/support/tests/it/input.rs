//! Text, envelopes and tails.

use std::time::Duration;

use tenure_support::lines::Envelope;
use tenure_support::tail::Tail;
use tenure_support::text;
use tokio::io::AsyncWriteExt;

#[test]
fn text_is_the_same_however_an_editor_saved_it() {
    let marked = "\u{feff}é\n😀";
    let utf16 = |unit: fn(u16) -> [u8; 2]| Vec::from_iter(marked.encode_utf16().flat_map(unit));
    for saved in
        [marked[3..].into(), marked.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
    {
        assert_eq!(text::decode(&saved).unwrap(), "é\n😀");
        let error = text::decode(&saved[..saved.len() - 1]).unwrap_err().to_string();
        assert!(error.starts_with("line 2 is not UTF-"), "{error}");
    }
    let error = text::read("/dev/zero", 10).unwrap_err();
    assert_eq!(error.to_string(), "it is over the limit of 10 bytes");
}

#[test]
fn only_the_id_at_the_top_level_is_found() {
    let long = "x\\\"".repeat(2000);
    for (message, id) in [
        (format!(r#" {{ "id" : 1.50 , "a": "{long}"#), Some("1.50")),
        (format!(r#"{{"a":"{long}","b":[{{"id":8}}],"id":"}},:"}}"#), Some(r#""},:""#)),
        (format!(r#"{{"id":"{long}"}}"#), None),
        (r#"{"id":{"id":1},"a":"id"}"#.into(), None),
        (r#"[{"id":1}]"#.into(), None),
        (r#"sent {"id":1}"#.into(), None),
        (r#"{},"id":1}"#.into(), None),
    ] {
        assert_eq!(Envelope::of(message.as_bytes()).id(), id, "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tail_keeps_the_end_of_a_stream_that_stays_open() {
    let (mut writer, reader) = tokio::io::duplex(64);
    let mut tail = Tail::follow(Some(reader), 6);
    writer.write_all(&[&[b'x'; 100_000][..], b"last"].concat()).await.unwrap();
    assert_eq!(tail.finish(Duration::from_secs(1)).await, "xxlast");
}
