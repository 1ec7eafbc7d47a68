//! Input as Windows saves it either works or is refused with its cause.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::{Finished, Project};

#[test]
fn input_saved_on_windows_works_or_is_refused_with_its_cause() {
    let utf16 = |text: &str| -> Vec<u8> {
        format!("\u{feff}{text}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect()
    };
    let (name, marked) = ("./dé jà", "\u{feff}{}\r\n");
    let ping = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
    // The arguments, the file (which is also standard input), and what must be said.
    let cases: [(&[&str], Vec<u8>, &str); 11] = [
        (&["check", "--config", name, "fs.read"], utf16("grant.ask = ['fs.*']"), "ask fs.*"),
        (&["eval", name], "\u{feff}console.log(6 * 7)  \r\n".into(), "42"),
        (&["mcp"], utf16(ping), "UTF-16 and others are not read"),
        (&["run", "--", name], "#!/bin/sh\r\n".into(), "CR LF"),
        (&["run", "--", name], "#!/usr/bin/env sh\r\n".into(), "CR LF"),
        (&["run", "--no-sandbox", "--", name], "#!/bin/sh -e\r\n".into(), "CR LF"),
        // The line is not blamed where it is sound, or plays no part.
        (&["run", "--", name], "#!/bin/sh\nexit 1 #\r\n".into(), ""),
        (&["run", "--", "sh", name], "#!/bin/sh\r\nexit 1 #\r\n".into(), ""),
        (&["run", "--", name], "\u{feff}#!/bin/sh\n".into(), "byte-order mark"),
        // These two get past their JSON, to the next thing that is missing.
        (&["call", "--socket", "none", "host.ping", marked], Vec::new(), "no reply from none"),
        (&["task", "start", "--brief", marked], Vec::new(), "required arguments"),
    ];
    for (args, content, expected) in cases {
        let project = Project::new();
        let file = project.write(name, content).root().join(name);
        fs::set_permissions(&file, Permissions::from_mode(0o755)).unwrap();
        let Finished { stdout, stderr, .. } =
            Finished::of(project.command(args).stdin(File::open(file).unwrap()));
        let said = stdout + &stderr;
        assert!(
            said.contains(expected) && said.is_empty() == expected.is_empty(),
            "{args:?}: {said}"
        );
    }
}
