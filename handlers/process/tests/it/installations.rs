use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tenure_process::Sandbox;

use crate::sandbox::confined;
use crate::support::*;

/// A folder with these files, each of which is an executable shell script.
fn layout(files: &str) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    for file in files.split_whitespace() {
        script(&top.join(file), "#!/bin/sh\n");
    }
    (folder, top)
}

fn script(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

/// What `program` is given, when `top/root` is both hidden and the working folder.
fn needs(top: &Path, program: &str) -> String {
    let root = top.join("root");
    let rules = Sandbox::new().program(top.join(program), &root).hide(&root).paths();
    let names = rules.iter().map(|rule| rule.path.strip_prefix(top).unwrap().to_str().unwrap());
    names.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_real_virtual_environment_in_the_hidden_root_works() {
    in_every_host(async {
        for (name, flag) in [(".venv", "--symlinks"), (".", "--copies")] {
            let (_folder, root) = layout("secret lib/private.py");
            let setup = format!(
                "python3 -m venv --without-pip {flag} {name}
                cd {name}/lib/python3*/site-packages && echo 'answer = 42' >installed.py"
            );
            output(sh(&setup).current_dir(&root)).await;
            let code = "import installed, os
print(installed.answer, os.system('cat secret 2>&- || cat lib/private.py 2>&-') != 0)";
            let tool = root.join("tool");
            script(&tool, &format!("#!{}/{name}/bin/python\n{code}", root.display()));
            let command = confined(tool.to_str().unwrap(), Sandbox::new().hide(&root));
            assert_eq!(output(command.current_dir(&root)).await, "42 True\n");
        }
    });
}

#[test]
fn an_env_line_leads_to_the_interpreter_on_the_path() {
    in_every_host(async {
        let (_folder, top) = layout("");
        script(&top.join("tool"), "#!/usr/bin/env -S A=1 python3 -u\nprint('ran')");
        let command = confined(top.join("tool").to_str().unwrap(), Sandbox::new());
        assert_eq!(output(command).await, "ran\n");
    });
}

#[test]
fn known_layouts_give_their_code_and_not_their_settings() {
    let (_folder, top) = layout(
        "root/.python-version root/secret
        pyenv/shims/python pyenv/versions/3/bin/python
        conda/bin/python conda/conda-meta/history conda/lib/a conda/ssl/a conda/.condarc conda/envs/a
        nvm/v20/bin/node nvm/v20/include/node/a nvm/v20/lib/a nvm/v20/etc/npmrc
        local/bin/tool local/bin/other local/lib/a local/share/keyrings/a",
    );
    assert_eq!(needs(&top, "pyenv/shims/python"), "pyenv root/.python-version");
    assert_eq!(needs(&top, "conda/bin/python"), "conda/bin conda/lib conda/ssl");
    assert_eq!(needs(&top, "nvm/v20/bin/node"), "nvm/v20/bin nvm/v20/include nvm/v20/lib");
    assert_eq!(needs(&top, "local/bin/tool"), "local/bin/tool local/lib");
}

#[test]
fn no_layout_gives_away_a_hidden_folder() {
    let (_folder, top) = layout(
        "bin/tool lib/a shims/tool versions/a secrets/key
        root/bin/tool root/lib/a root/app/bin/tool root/app/lib/a
        root/venv/bin/python root/venv/pyvenv.cfg",
    );
    symlink(top.join("secrets"), top.join("root/venv/lib")).unwrap();
    symlink("loop", top.join("loop")).unwrap();
    for program in ["bin/tool", "shims/tool", "root/bin/tool", "root/app/bin/tool"] {
        assert_eq!(needs(&top, program), program);
    }
    assert_eq!(needs(&top, "root/venv/bin/python"), "root/venv/bin root/venv/pyvenv.cfg");
    assert_eq!(needs(&top, "secrets") + &needs(&top, "loop"), "");
}

#[test]
fn a_planted_link_or_interpreter_line_leads_only_to_installed_programs() {
    if is_inner_host() {
        let top = std::env::current_dir().unwrap();
        let needs = |program| {
            let sandbox = Sandbox::new().hide(top.join("root")).write(top.join("cache"));
            let found = sandbox.program(program, &top).paths().into_iter().map(|rule| rule.path);
            let names = found.map(|path| path.strip_prefix(&top).unwrap().display().to_string());
            names.filter(|name| name != "cache").collect::<Vec<_>>().join(" ")
        };
        assert_eq!(needs("link") + &needs("inward") + &needs("cached"), "");
        assert_eq!(needs("line"), "root/bin/line");
        assert_eq!(needs("by-env"), "root/bin/by-env");
        assert_eq!(needs("python"), "base/bin/python base/lib");
        return assert_eq!(needs("root/bin/inward"), "root/.env");
    }
    let (_folder, top) = layout("keys/key root/.env cache/file base/bin/python base/lib/a");
    let (key, bin) = (top.join("keys/key"), top.join("root/bin"));
    script(&bin.join("line"), &format!("#!{}", key.display()));
    script(&bin.join("by-env"), &format!("#!/usr/bin/env {}", key.display()));
    symlink(&key, bin.join("link")).unwrap();
    symlink(&key, top.join("cache/cached")).unwrap();
    symlink("../.env", bin.join("inward")).unwrap();
    symlink(top.join("base/bin/python"), bin.join("python")).unwrap();
    let path = std::env::join_paths([bin, top.join("cache")]).unwrap();
    assert_passes(inner_host().env("PATH", path).current_dir(&top));
}

#[test]
fn the_home_folder_is_hidden_without_asking() {
    if is_inner_host() {
        let home = std::env::home_dir().unwrap();
        return assert_eq!(needs(&home, "bin/tool"), "bin/tool");
    }
    let (_folder, home) = layout("bin/tool lib/a");
    assert_passes(inner_host().env("HOME", home));
}
