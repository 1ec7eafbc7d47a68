//! Which variables hold secrets, and where their values are masked.

use tenure_support::mask::Mask;
use tenure_support::secrets;

fn mask_of(name: &str, value: &str) -> Mask {
    let values = secrets::among([(name.to_owned(), value.to_owned())].into_iter());
    Mask::new("***", [""; 0]).and_variables(values)
}

#[test]
fn g14_a_secret_variable_is_masked_anywhere() {
    for (name, value) in [
        ("GPG_PASSPHRASE", "four red doors"),
        ("DB_PASS", "hunter22"),
        ("SMTP_PASSWORD", "qzkxjvwp"),
        ("githubToken", "OpenSesame"),
        ("KEYRING_PASSWORD", "correcthorsebattery"),
        ("AWS_SECRET_ACCESS_KEY", "/no/Such7File"),
    ] {
        assert_eq!(mask_of(name, value).text(&format!("use x{value}.")), "use x***.", "{name}");
    }
}

#[test]
fn settings_are_not_secrets() {
    for (name, value) in [
        ("TOKENIZER_BACKEND", "transformers"),
        ("TOKENIZER_MODEL", "bert-base-uncased"),
        ("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring"),
        ("SECRETS_DIR", env!("CARGO_MANIFEST_DIR")),
    ] {
        assert!(mask_of(name, value).is_empty(), "{name}");
    }
}

#[test]
fn g14_a_word_is_masked_only_where_it_stands_as_a_password() {
    let mask = mask_of("POSTGRES_PASSWORD", "postgres");
    for masked in [
        "POSTGRES_USER=postgres\nPOSTGRES_PASSWORD=***\npostgres",
        "postgres://postgres:***@postgres:5432/postgres",
        r#"{"user": "postgres", "password": "***"}"#,
        r#""{\"password\":\"***\"}""#,
        "connect(user='postgres', password='***')",
        "password: str = \"***\"",
        "getenv('DB_PASS', '***') or ${PGPASSWORD:-***}",
        "- name: DB_PASSWORD\n          value: ***",
        "ALTER USER postgres PASSWORD '***';",
        "login --password *** -u postgres:*** postgres",
        "mysql -u postgres -p*** postgres",
        "Uid=postgres;Pwd=***;",
        "localhost:5432:postgres:postgres:***",
        "The password is ***.",
        "image: postgres:16\nimport postgres\npsql -U postgres\nuser:${PASSWORD}@postgres",
        "password = postgres_password",
    ] {
        assert_eq!(mask.text(&masked.replace("***", "postgres")), masked);
    }
    let masked = r#"{"user": "postgres", "password": "***"}"#;
    assert_eq!(mask.json(masked.replace("***", "postgres")), masked);
}

#[test]
fn g14_secrets_that_overlap_are_masked_whole() {
    let mask = Mask::new("***", ["plum-é", "é-orchard", "um", "abab"]);
    assert_eq!(mask.text("a plum-é-orchard, ababab"), "a ***, ***");
}
