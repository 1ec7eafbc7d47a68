use std::process::Command;

use crate::support::{Finished, Project};

#[test]
fn bash_completes_commands_and_flags() {
    let project = Project::new();
    project.write("tenure.bash", project.tenure(&["completions", "bash"]).success());
    for (words, completed) in [("tenure ipy", "ipython\n"), ("tenure run --no-s", "--no-sandbox\n")]
    {
        let script = format!(
            "source tenure.bash; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _tenure tenure ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        let mut bash = Command::new("bash");
        let finished = Finished::of(bash.args(["-c", &script]).current_dir(project.root()));
        assert_eq!(finished.success(), completed);
    }
}

#[test]
fn other_shells_get_a_script_and_an_unknown_one_gets_the_choices() {
    let project = Project::new();
    for shell in ["zsh", "fish"] {
        assert!(project.tenure(&["completions", shell]).success().contains("no-sandbox"));
    }
    project.tenure(&["completions", "csh"]).assert_fails(2, "bash");
}
