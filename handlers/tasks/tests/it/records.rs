use std::fs;

use serde_json::json;

use crate::support::*;

const RECORD: &str = include_str!("../fixtures/record-v1.json");
const JOURNAL: &str = include_str!("../fixtures/journal-v1.json");

async fn host_with(record: &str) -> Host {
    let host = Host::new("");
    host.worked("").await;
    fs::create_dir(host.store().join("0123456789ab")).unwrap();
    fs::write(host.store().join("0123456789ab/record.json"), record).unwrap();
    host
}

#[tokio::test]
async fn g13_a_version_1_record_without_a_host_is_interrupted() {
    let host = host_with(RECORD).await;
    let task =
        host.operator(false).call("task.status", json!({"id": "0123456789ab"})).await.unwrap();
    assert_eq!(task["status"], "interrupted");
    assert_eq!(task["commands"][0]["code"], 101);
    assert_eq!(
        sh(
            &host.top,
            "find state state-worktrees -path '*/0123*' -o -path '*s/*/a.txt' -o -name .git -o -perm /077 -print"
        ),
        ""
    );
}

#[tokio::test]
async fn g10_an_unreadable_record_is_reported_and_kept() {
    for text in ["{\"version\": 1, \"id", &RECORD.replace("\"version\": 1", "\"version\": 2")] {
        let host = host_with(text).await;
        let operator = host.operator(true);
        let listing = operator.call("task.list", json!({})).await.unwrap();
        assert_eq!(column(&listing["tasks"], "status"), ["completed"]);
        assert!(listing["unreadable"][0].as_str().unwrap().contains("0123456789ab"));
        let refusal = operator.call("task.clean", json!({"id": "0123456789ab"})).await;
        assert_eq!(refusal.unwrap_err().code(), Some("unreadable_record"));
        assert_eq!(sh(&host.store(), "cat 0123456789ab/record.json"), text);
    }
}

#[tokio::test]
async fn a_version_1_journal_is_rolled_back_unless_the_record_says_applied() {
    let applied = RECORD.replace("\"applied\": null", "\"applied\": \"00\"");
    for (record, files) in [(RECORD, "a\nmine\nold\n"), (&applied, "new\nmine\nnew\n")] {
        let host = host_with(record).await;
        sh(
            &host.repo,
            "mkdir new; echo new | tee a.txt >new/b.txt; echo mine >edited.txt; touch new/.tenure-0123456789ab",
        );
        let journal = host.store().join("journal.json");
        fs::write(&journal, JOURNAL.replace("/srv/app", host.repo.to_str().unwrap())).unwrap();
        host.scope.call("task.list", json!({})).await.unwrap();
        assert_eq!(sh(&host.repo, "cat *.txt; if [ -e new ]; then cat new/*; fi"), files);
        assert!(!journal.exists());
    }
}
