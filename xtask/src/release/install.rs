//! Tenure as its users get it: from the last commit, and away from the checkout.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io, process};

use crate::shell::{Result, cargo, command, run, target};
use crate::structure::packages;
use crate::tools::python_env;

pub(crate) fn check_installs() -> Result {
    let stage = Stage(env::temp_dir().join(format!("tenure-install-{}", process::id())));
    fs::create_dir(&stage.0)?;
    run(command("git", ["clone", "--quiet", "."]).arg(stage.clone_folder()))?;

    let tenure = stage.install_from_packages()?;
    stage.run_tour(&tenure)?;
    stage.run_tour(&stage.install_from_git()?)?;
    stage.embed_as_the_readme_says()?;
    stage.check_a_host_as_the_manual_says()?;
    stage.call_through_the_wheel(&tenure)?;
    println!("The packages, the Git install, the embedders' examples and the wheel all work.");
    println!("The packages and the wheel are in {}.", builds().join("package").display());
    Ok(())
}

/// One build folder for every step, so that the dependencies are built once.
fn builds() -> PathBuf {
    target().join("install")
}

/// A folder outside the workspace, which is removed afterwards.
struct Stage(PathBuf);

impl Stage {
    fn clone_folder(&self) -> PathBuf {
        self.0.join("tenure")
    }

    fn cargo(&self, folder: &Path, args: &[&str]) -> Command {
        let mut cargo = cargo(args);
        cargo.current_dir(folder).env("CARGO_TARGET_DIR", builds());
        cargo.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
        cargo
    }

    /// Builds with nothing but what the packages hold, which is also what verifies them.
    fn install_from_packages(&self) -> Result<PathBuf> {
        let unpublished = ["--exclude", "xtask", "--exclude", "tenure-fuzz"];
        let package = [["package", "--workspace", "--locked", "--no-verify"], unpublished].concat();
        run(&mut self.cargo(&self.clone_folder(), &package))?;
        let root = self.0.join("from-packages");
        let mut install = self.cargo(&self.0, &["install", "--debug", "--root"]);
        install.arg(&root);
        for package in packages()?.iter().filter(|package| package.name != "xtask") {
            let name = format!("{}-{}", package.name, package.version);
            let file = builds().join(format!("package/{name}.crate"));
            // With the time of now, or Cargo would take what it built from an older package as fresh.
            run(command("tar", ["-xmzf"]).arg(file).current_dir(&self.0))?;
            match package.name.as_str() {
                "tenure-cli" => install.args(["--path", &name]),
                "tenure-testkit" => continue,
                other => {
                    install.arg("--config").arg(format!("patch.crates-io.{other}.path={name:?}"))
                }
            };
        }
        run(&mut install).map(|()| root.join("bin/tenure"))
    }

    fn install_from_git(&self) -> Result<PathBuf> {
        // Cargo would take what it built from an older commit's checkout as fresh.
        run(&mut self.cargo(&self.clone_folder(), &["clean", "--workspace"]))?;
        let (url, root) =
            (format!("file://{}", self.clone_folder().display()), self.0.join("from-git"));
        let install = ["install", "--debug", "--locked", "--git", &url, "tenure-cli", "--root"];
        run(self.cargo(&self.0, &install).arg(&root)).map(|()| root.join("bin/tenure"))
    }

    fn run_tour(&self, tenure: &Path) -> Result {
        let tour = ["eval", "--allow", "fs.read:Cargo.toml", "--allow", "exec.run:sh"];
        let mut tour = command(tenure, tour);
        let package = self.0.join(concat!("tenure-cli-", env!("CARGO_PKG_VERSION")));
        expect(tour.arg("examples/tour.js").current_dir(package), "all three are gone")
    }

    /// Makes a crate of the README's blocks of TOML and Rust, and of nothing else.
    fn embed_as_the_readme_says(&self) -> Result {
        let folder = self.new_crate("greeter", "")?;
        fs::write(folder.join("src/main.rs"), self.blocks("README.md", "rust")?.concat())?;
        expect(&mut self.cargo(&folder, &["run"]), "Hello, Ada")?;
        expect(&mut self.cargo(&folder, &["test"]), "test result: ok. 1 passed")
    }

    /// Runs the manual's lifecycle check on a small host, and then on one with an untried handler.
    fn check_a_host_as_the_manual_says(&self) -> Result {
        let folder =
            self.new_crate("my-host", "[[test]]\nname = \"lifecycle\"\nharness = false\n")?;
        let mut examples = self.blocks("docs/testing.md", "rust")?.into_iter();
        let example = examples.find(|block| block.contains("Lifecycle::new"));
        let example = example.ok_or("docs/testing.md has no example of a lifecycle check")?;
        fs::create_dir(folder.join("tests"))?;
        fs::write(folder.join("tests/lifecycle.rs"), &example)?;
        fs::write(folder.join("src/lib.rs"), include_str!("my_host/lib.rs"))?;
        fs::write(folder.join("src/main.rs"), include_str!("my_host/main.rs"))?;
        let check = || self.cargo(&folder, &["test", "--test", "lifecycle", "--"]);
        expect(&mut check(), "cases: passed")?;

        let greeting = |line: &&str| line.contains("demo.greet");
        let fewer: Vec<_> = example.lines().filter(|line| !greeting(line)).collect();
        fs::write(folder.join("tests/lifecycle.rs"), fewer.join("\n"))?;
        let output = check().arg("--json").output()?;
        let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
        if output.status.success() || report["problems"][0] != "`demo.greet` has no trial" {
            return Err(
                format!("a handler with no trial should have failed the check: {report}").into()
            );
        }
        Ok(())
    }

    /// Makes a crate with the README's dependencies, and `more` in its manifest.
    fn new_crate(&self, name: &str, more: &str) -> Result<PathBuf> {
        run(&mut self.cargo(&self.0, &["new", "--quiet", "--vcs", "none", name]))?;
        let manifest = self.0.join(name).join("Cargo.toml");
        let dependencies = self.blocks("README.md", "toml")?.concat();
        fs::write(
            &manifest,
            fs::read_to_string(&manifest)?.replace("[dependencies]", &dependencies) + more,
        )?;
        Ok(self.0.join(name))
    }

    /// The blocks of one language on a page.
    fn blocks(&self, page: &str, language: &str) -> Result<Vec<String>> {
        let page = fs::read_to_string(self.clone_folder().join(page))?;
        let blocks =
            page.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
        Ok(blocks.map(str::to_owned).collect())
    }

    fn call_through_the_wheel(&self, tenure: &Path) -> Result {
        let python = python_env("wheel", &["pip"])?.join("python");
        let (wheels, site) = (builds().join("package"), self.0.join("site"));
        let mut build = command(&python, ["-m", "pip", "wheel", "--quiet", "--wheel-dir"]);
        run(build.arg(&wheels).arg(self.clone_folder().join("session/host/python")))?;
        let wheel = concat!("tenure_client-", env!("CARGO_PKG_VERSION"), "-py3-none-any.whl");
        let mut install =
            command(&python, ["-m", "pip", "install", "--quiet", "--no-index", "--target"]);
        run(install.arg(&site).arg(wheels.join(wheel)))?;

        // `-I` hides the copy of the client that every guest gets.
        let code = "import sys; sys.path.append('site'); import tenure; \
                    print(tenure.call('host.ping', {'from': 'the wheel'}))";
        let mut guest = command(tenure, ["run", "--expose", "site", "--"]);
        expect(guest.arg(python).args(["-I", "-c", code]).current_dir(&self.0), "the wheel")
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        drop(fs::remove_dir_all(&self.0));
    }
}

fn expect(command: &mut Command, text: &str) -> Result {
    let output = command.stderr(io::stderr()).output()?;
    let said = String::from_utf8_lossy(&output.stdout);
    if output.status.success() && said.contains(text) {
        return Ok(());
    }
    Err(format!("{command:?} should have succeeded and said {text:?}, but it said:\n{said}").into())
}
