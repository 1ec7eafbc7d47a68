use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;
use tenure_fs::Root;
use tenure_kernel::{Error, ErrorKind, Kernel, Outlet, Request, Scope, ScopeSpec};
pub use tenure_testkit::{column, grant};

/// A root named `app`, in a temporary folder that has room for things outside it.
pub struct Tree(TempDir);

impl Tree {
    /// Each file holds its own name.
    pub fn with(files: &[&str]) -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        fs::create_dir(tree.at("")).unwrap();
        files.iter().for_each(|file| tree.write(file, file));
        tree
    }

    pub fn at(&self, path: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join("app").join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.at(path).parent().unwrap()).unwrap();
        fs::write(self.at(path), content).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.at(path)).unwrap()
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        fs::create_dir_all(self.at(path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, self.at(path)).unwrap();
    }

    pub fn fifo(&self, path: &str) {
        assert!(
            std::process::Command::new("mkfifo").arg(self.at(path)).status().unwrap().success()
        );
    }

    pub fn names(&self, folder: &str) -> Vec<String> {
        let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name();
        let names = fs::read_dir(self.at(folder)).unwrap().map(name);
        let mut names: Vec<_> = names.map(|name| name.to_string_lossy().into_owned()).collect();
        names.sort();
        names
    }

    pub fn root(&self) -> Root {
        Root::open(self.at("")).unwrap()
    }

    pub fn guest(&self, rules: &[&str]) -> Guest {
        Guest::new(self.root(), rules, ScopeSpec::new())
    }
}

pub struct Guest {
    _kernel: Kernel,
    pub scope: Scope,
}

impl Guest {
    pub fn new(root: Root, rules: &[&str], spec: ScopeSpec) -> Self {
        let spec = spec.grant(grant(rules)).data(root);
        let kernel = Kernel::builder().handlers(tenure_fs::handlers()).root(spec).build().unwrap();
        Self { scope: kernel.root().unwrap(), _kernel: kernel }
    }

    pub async fn call(&self, method: &str, params: Value) -> Result<Value, Error> {
        self.scope.call(method, params).await
    }

    /// As a caller that takes results of at most `max_bytes`.
    pub async fn call_within(
        &self,
        max_bytes: usize,
        method: &str,
        params: Value,
    ) -> Result<Value, Error> {
        let (outlet, _progress) = Outlet::new(max_bytes, max_bytes);
        self.scope.dispatch(Request::value(method, params).outlet(&outlet, 0)).await?.into_value()
    }

    pub async fn read(&self, path: &str) -> Result<String, Error> {
        let result = self.call("fs.read", json!({"path": path})).await?;
        Ok(result["text"].as_str().unwrap().to_owned())
    }

    pub async fn write(&self, path: &str, text: &str) -> Result<Value, Error> {
        self.call("fs.write", json!({"path": path, "text": text})).await
    }

    pub async fn edit(&self, path: &str, old: &str, new: &str) -> Result<Value, Error> {
        self.call("fs.edit", json!({"path": path, "old_text": old, "new_text": new})).await
    }

    pub async fn remove_all(&self, path: &str) -> Result<Value, Error> {
        self.call("fs.remove", json!({"path": path, "recursive": true})).await
    }

    pub async fn list(&self, path: &str) -> Vec<String> {
        column(&self.call("fs.list", json!({"path": path})).await.unwrap()["entries"], "name")
    }

    pub async fn glob(&self, pattern: &str) -> Vec<String> {
        let result = self.call("fs.glob", json!({"pattern": pattern})).await.unwrap();
        serde_json::from_value(result["paths"].clone()).unwrap()
    }

    /// The path of each matching line.
    pub async fn grep(&self, pattern: &str) -> Vec<String> {
        column(&self.call("fs.grep", json!({"pattern": pattern})).await.unwrap()["matches"], "path")
    }
}

/// Good params for every method.
pub fn every_method(path: &str) -> [(&'static str, Value); 8] {
    [
        ("fs.read", json!({"path": path})),
        ("fs.stat", json!({"path": path})),
        ("fs.list", json!({"path": path})),
        ("fs.glob", json!({"path": path, "pattern": "**"})),
        ("fs.grep", json!({"path": path, "pattern": "."})),
        ("fs.edit", json!({"path": path, "old_text": "e", "new_text": "E"})),
        ("fs.write", json!({"path": path, "text": "new"})),
        ("fs.remove", json!({"path": path, "recursive": true})),
    ]
}

#[track_caller]
pub fn refused<T: std::fmt::Debug>(kind: ErrorKind, result: Result<T, Error>) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert_eq!(error.effect_started(), Some(false), "{error}");
    error
}

#[track_caller]
pub fn denied<T: std::fmt::Debug>(result: Result<T, Error>) -> Error {
    refused(ErrorKind::Denied, result)
}

#[track_caller]
pub fn failed<T: std::fmt::Debug>(code: &str, result: Result<T, Error>) -> Error {
    let error = refused(ErrorKind::Failed, result);
    assert_eq!(error.code(), Some(code), "{error}");
    error
}
