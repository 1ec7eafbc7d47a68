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
        ("GPG_PASSPHRASE", "blue-tiger"),
        ("DB_PASS", "Open_Sesame"),
        ("DB_PASS", "hunter22"),
        ("SMTP_PASSWORD", "qzkxjvwp"),
        ("githubToken", "OpenSesame"),
        ("KEYRING_PASSWORD", "correcthorsebattery"),
        ("AWS_SECRET_ACCESS_KEY", "/no/Such7File"),
        ("DISK_PASSPHRASE", "correct-horse-battery-staple"),
        ("SECRET_URL", "https://hooks.test/services/q8Zr2Lk9Xv4T"),
    ] {
        assert_eq!(mask_of(name, value).text(&format!("use x{value}.")), "use x***.", "{name}");
    }
}

#[test]
fn g14_a_secret_of_digits_is_masked_where_json_has_it_as_a_number() {
    let mask = Mask::new("***", ["987654321012"]);
    let json = r#"{"pin":987654321012,"text":"987654321012","other":[1987654321012,-1.5e3]}"#;
    assert_eq!(
        mask.json(json.into()),
        r#"{"pin":"***","text":"***","other":[1987654321012,-1.5e3]}"#
    );
}

#[test]
fn settings_are_not_secrets() {
    for (name, value) in [
        ("TOKENIZER_BACKEND", "transformers"),
        ("TOKENIZER_MODEL", "bert-base-uncased"),
        ("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring"),
        ("TOKEN_URL", "https://auth.example.com/oauth2/token"),
        ("PARTITION_KEY", "customer_id"),
        ("SECRET_NAME", "my-app-prod"),
        ("TOKEN_GRANT_TYPE", "client_credentials"),
        ("SSH_KEY_PATH", "~/.ssh/id_ed25519"),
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
        "We pass postgres the query, and run `kubectl get secret postgres`.",
        "cache:\n  key: postgres\n  - key: 'postgres'\n<li key=\"postgres\">",
        "pass: ***\nKEY=*** --pass *** ?key=*** API key: *** SIGNING_KEY=***",
    ] {
        assert_eq!(mask.text(&masked.replace("***", "postgres")), masked);
    }
    let masked = r#"{"key": "postgres", "password": "***"}"#;
    assert_eq!(mask.json(masked.replace("***", "postgres")), masked);
}

#[test]
fn g14_secrets_that_overlap_are_masked_whole() {
    let mask = Mask::new("***", ["plum-é", "é-orchard", "um", "abab"]);
    assert_eq!(mask.text("a plum-é-orchard, ababab"), "a ***, ***");
}

#[test]
fn g14_a_value_is_masked_however_a_url_spells_it() {
    let mask = Mask::new("***", ["Tr0ub4dor!x@9z", "Vx9/k2+Lmq8=zz", "é 100%41 sure"]);
    for spelled in [
        "Tr0ub4dor!x%409z",
        "Tr0ub4dor%21x%25409z",
        "Vx9/k2%2BLmq8%3Dzz",
        "Vx9%2fk2%2bLmq8%3dzz",
        "%C3%A9+100%2541+sure",
        "é 100%41 sure",
    ] {
        let around = |it: &str| format!(r#"5% %C3 "\n%E2%82%ACpg://u:{it}@h/%20" %"#);
        assert_eq!(mask.text(&around(spelled)), around("***"));
    }
}

#[test]
fn g14_the_password_in_a_variables_url_is_a_secret() {
    let mask = mask_of("DATABASE_URL", "postgres://app:Qw8z%40Lk2Pm4x@db/app");
    assert_eq!(mask.text("app, Qw8z@Lk2Pm4x, Qw8z%40Lk2Pm4x"), "app, ***, ***");
    assert!(mask_of("MIRROR", "https://me@x.test:8443/a@b").is_empty());
}

fn by_format(text: &str) -> String {
    Mask::new("***", [""; 0]).and_key_formats().text(text)
}

#[test]
fn g14_a_key_is_found_after_a_colour_or_an_escape() {
    let key = format!("ghp_{}", "aB3xQ9".repeat(6));
    for before in ["\x1b[32m", "\x1b[01;31m\x1b[K", "\x1b(B", r"\x1b[1m", "Bearer%20", "a%253D"] {
        assert_eq!(by_format(&format!("{before}{key}\x1b[m")), format!("{before}***\x1b[m"));
    }
}

#[test]
fn g14_a_secret_is_found_by_its_place() {
    for masked in [
        "AWS_SECRET_ACCESS_KEY=***\nSMTP_PASSWORD=***\nDEBUG=1",
        "aws_secret_access_key = ***",
        r#"{"SecretAccessKey": "***", "Expiration": 1}"#,
        "export JWT_SECRET='***'; DB_PASS: ***, A_TOKEN=***;",
        "DATABASE_URL=postgres://app:***@db/app redis://:***@[::1]",
        "db:\n  password: ***\n  client_secret: '***'\n//x.test/:_authToken=***",
        r#"{"apiKey": "***", "api_key": "***", "secret_key": "***"}"#,
    ] {
        assert_eq!(by_format(&masked.replace("***", "q8Zr2Lk9+Xv4Tn7B")), masked);
    }
    for masked in ["DB_PASSWORD=***", "password: ***", r#"{"adminPassword": "***"}"#] {
        assert_eq!(by_format(&masked.replace("***", "Summer2024")), masked);
    }
}

#[test]
fn code_that_only_speaks_of_secrets_stays_whole() {
    for code in [
        "npm_package_devDependencies_typescript npm_package_optionalDependencies_fsevents",
        "API_KEY=your-key-here\nDB_PASSWORD=${DB_PASSWORD_2b}\nGH_TOKEN: ${{ secrets.T }}",
        "SECRET_KEY = b64decode(raw)\nAPI_TOKEN: config.githubToken,\nMAX_TOKEN = 4096",
        "password: password2, token = oauth2Token; secret = sha256(b64[1]), api_key: self.v2.key1",
        "password: Optional<String>, token: Token<'a>, secret: &'a [u8; 32]",
        "pg://user:password@db pg://{u}:{p2x}@db pg://%s:%s@db http://x.test:80?to=a1b@y.test",
        "HEADER = '-----BEGIN RSA PRIVATE KEY-----'
         # see https://x.test/pyca/cryptography/blob/main/src/cryptography/hazmat/primitives
         class PrivateKeyLoader(ConfigurationError): pass
         # fixed in 3f786850e387550fdab836ed7e6dc881de23001b
         FOOTER = '-----END RSA PRIVATE KEY-----'",
        &format!(
            "'-----BEGIN PRIVATE KEY-----'{}{}",
            "\nraise Unknown".repeat(6),
            "\niVBORw0K".to_owned() + &"iVBORw0K".repeat(8)
        ),
    ] {
        assert_eq!(by_format(code), code);
    }
}

#[test]
fn g14_a_private_key_is_found_from_either_end() {
    let (begin, end) = ("-----BEGIN RSA PRIVATE KEY-----", "-----END RSA PRIVATE KEY-----");
    let cut = "\n[some lines are left out]".repeat(4);
    for masked in [
        format!("$ tail ConfigurationFile\n@\n@\n#\n{end}\nConfigurationError"),
        format!("{begin}\n@\n@{cut}\n@\n#\n{end}"),
        format!("{begin}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0A1B\n\n@\n#\n{end}"),
    ] {
        let key = masked.replace('@', &"MIIEvQ+/".repeat(8)).replace('#', "Ab==");
        assert_eq!(by_format(&key), masked.replace(['@', '#'], "***"));
    }
}

#[test]
fn g14_a_value_is_masked_where_its_dollar_is_escaped() {
    let mask = Mask::new("***", ["Hy7$kq2Lm9w"]);
    assert_eq!(mask.text(r#"X="Hy7\$kq2Lm9w" x: Hy7$$kq2Lm9w"#), r#"X="***" x: ***"#);
}
