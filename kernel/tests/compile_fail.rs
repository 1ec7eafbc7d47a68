//! Misuse that must not compile. After a change of compiler, `TRYBUILD=overwrite` renews the
//! expected messages; check that each still fails for the reason that its name gives.

#[test]
fn g01_g02_g13_authority_cannot_be_forged_stored_or_bypassed() {
    let cases = std::fs::read_dir("tests/compile_fail").expect("the cases are there").flatten();
    let cases =
        cases.map(|entry| entry.path()).filter(|path| path.extension() == Some("rs".as_ref()));
    let suite = trybuild::TestCases::new();
    let count = cases.map(|case| suite.compile_fail(case)).count();
    // Dropping the suite is what runs it.
    drop(suite);
    assert!(count > 0);
    tenure_testkit::report_cases(count);
}
