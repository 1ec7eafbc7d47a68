//! The words that dash or bash, as `/bin/sh`, do not treat as the name of a program.

use super::word::{Doubt, Word};

/// These only order the commands around them.
pub(super) const KEYWORDS: [&str; 12] =
    ["!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done"];

const OTHER_KEYWORDS: &str = "[[ ]] case coproc esac for function in select time";

/// Builtins that can run text, assign, open a file, or change what later words mean.
const POWERFUL: &str = ". alias bg bind builtin caller chdir command compgen complete compopt \
    declare dirs disown enable eval exec export fc fg getopts hash help history jobs let local \
    logout mapfile popd pushd read readarray readonly set shift shopt source suspend trap typeset \
    ulimit umask unalias unset";

/// They steer the lookup of programs and folders, name code to run, or are evaluated as arithmetic.
const SHELL_VARIABLES: &str = "CDPATH ENV EXECIGNORE FPATH GLOBIGNORE HISTCMD IFS MAILCHECK OPTIND \
    PATH POSIXLY_CORRECT PS4 PWD RANDOM SECONDS SHELLOPTS SRANDOM";

pub(super) fn steers_the_shell(variable: &str) -> bool {
    variable.starts_with("BASH") || is_among(SHELL_VARIABLES, variable)
}

/// Why the command of these `words` may do more than run the program that it names.
pub(super) fn doubt_about(words: &[Word<'_>]) -> Option<Doubt> {
    let (program, arguments) = words.split_first()?;
    let Some(program) = program.literal() else {
        return Some("names a program that is decided as it runs");
    };
    if KEYWORDS.contains(&program) || is_among(OTHER_KEYWORDS, program) {
        return Some("uses `for`, `case`, `time` or another keyword that is not followed");
    }
    let is_plain = match program {
        // In bash `-v` evaluates a subscript, which can hold a command.
        "test" | "[" => arguments.iter().all(|it| it.literal().is_some_and(|it| it != "-v")),
        "printf" => arguments.first().and_then(Word::literal).is_some_and(only_prints),
        "wait" => arguments.is_empty(),
        // To bash, `%1` is a job and `a+=b` an assignment.
        _ => !(is_among(POWERFUL, program) || program.starts_with('%') || program.contains('=')),
    };
    (!is_plain).then_some("uses a builtin that can run or assign, such as `eval` or `export`")
}

/// In bash, `-v` and `%n` assign.
fn only_prints(format: &str) -> bool {
    let assigns = |conversion: &str| {
        let is_modifier = |c: char| !c.is_ascii_alphabetic() && c != '\\' || "hjlLtz".contains(c);
        conversion.trim_start_matches(is_modifier).starts_with('n')
    };
    !format.starts_with('-') && !format.split('%').skip(1).any(assigns)
}

fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|known| known == name)
}
