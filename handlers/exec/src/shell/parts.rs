//! From words and operators to the commands, variables and files of a line.

use std::mem;

use tenure_kernel::{Error, Permission};

use super::builtins::{self, KEYWORDS};
use super::word::{Doubt, Token, UNCLEAR, Word};

const MAX_PARTS: usize = 256;
const SEPARATORS: [&str; 8] = ["\n", ";", "&", "&&", "||", "|", "(", ")"];

/// One simple command.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Command {
    /// Its words, up to the first that is decided as the line runs. Never empty.
    pub(super) known: Vec<String>,
    /// Whether there is such a word.
    pub(super) is_open: bool,
}

/// All that a line can do, unless there is a doubt.
#[derive(Debug, Default)]
pub(super) struct Parts {
    pub(super) commands: Vec<Command>,
    pub(super) variables: Vec<String>,
    pub(super) files: Vec<(Permission, String)>,
    /// Where the line's opening `cd` leads.
    pub(super) folder: Option<String>,
    /// The first reason to think that the line can do more.
    pub(super) doubt: Option<Doubt>,
}

impl Parts {
    pub(super) fn doubt(&mut self, doubt: Doubt) {
        self.doubt.get_or_insert(doubt);
    }

    pub(super) fn add_variable(&mut self, name: &str) {
        if builtins::steers_the_shell(name) {
            self.doubt("sets a variable that changes how the shell works, such as PATH or IFS");
        }
        push_new(&mut self.variables, name.to_owned());
    }

    /// Adds a list of commands. `is_whole_line` is false for the inside of a substitution.
    pub(super) fn add(&mut self, tokens: Vec<Token<'_>>, is_whole_line: bool) -> Result<(), Error> {
        let mut tokens = tokens.into_iter().peekable();
        let mut words = Vec::new();
        let (mut at_start, mut opens_line, mut subshells) = (true, is_whole_line, 0_usize);
        while let Some(token) = tokens.next() {
            let touching = match tokens.peek() {
                Some(Token::Operator { text, touches_previous: true }) => text,
                _ => "",
            };
            if !can_touch(&token, touching) {
                self.doubt(UNCLEAR);
            }
            match token {
                Token::Word(word) if is_redirection(touching) && is_number(word.source) => {}
                Token::Word(word) if at_start && KEYWORDS.contains(&word.source) => {
                    opens_line = false;
                }
                Token::Word(word) => {
                    at_start = false;
                    match word.assigned_name().filter(|_| words.is_empty()) {
                        Some(name) => self.add_variable(name),
                        None => words.push(word),
                    }
                }
                Token::Operator { text: ">&-" | "<&-", .. } => {
                    at_start = false;
                }
                Token::Operator { text, .. } if is_redirection(text) => {
                    at_start = false;
                    match tokens.next_if(|token| matches!(token, Token::Word(_))) {
                        Some(Token::Word(target)) => self.add_redirection(text, &target),
                        _ => self.doubt(UNCLEAR),
                    }
                }
                Token::Operator { text, .. } => {
                    match text {
                        "(" if at_start => subshells += 1,
                        ")" if subshells > 0 => subshells -= 1,
                        "(" => self.doubt("defines a function or an array"),
                        _ if text == ")" || !SEPARATORS.contains(&text) => self.doubt(UNCLEAR),
                        _ => {}
                    }
                    self.add_command(&mem::take(&mut words), opens_line);
                    opens_line &= at_start && matches!(text, "\n" | "(");
                    at_start = true;
                }
            }
            self.ensure_few()?;
        }
        self.add_command(&words, opens_line);
        if subshells > 0 {
            self.doubt(UNCLEAR);
        }
        self.ensure_few()
    }

    fn add_redirection(&mut self, operator: &str, target: &Word<'_>) {
        let permission = match operator {
            "<<" => return,
            ">&" | "<&" if target.source.len() == 1 && is_number(target.source) => return,
            "<" => tenure_fs::READ,
            ">" | ">>" | ">|" => tenure_fs::WRITE,
            _ => return self.doubt(UNCLEAR),
        };
        match target.literal() {
            Some("/dev/null") => {}
            Some(path) => push_new(&mut self.files, (permission, path.to_owned())),
            None => self.doubt("redirects to a file whose name is decided as it runs"),
        }
    }

    fn add_command(&mut self, mut words: &[Word<'_>], opens_line: bool) {
        if let Some(doubt) = builtins::doubt_about(words) {
            self.doubt(doubt);
        }
        if words.iter().any(Word::is_pattern) {
            self.doubt("has a glob or a list in braces; name the files, or quote the pattern");
        }
        // The line is in doubt by now, but the command behind these can still be seen.
        while let [first, rest @ ..] = words
            && matches!(first.literal(), Some("command" | "exec" | "time"))
        {
            words = rest;
        }
        let known: Vec<_> = words.iter().map_while(Word::literal).map(str::to_owned).collect();
        let is_open = known.len() < words.len();
        match &known[..] {
            [] => return,
            // Only here is it certain where the shell stands, and that this runs once.
            [cd, folder] if cd == "cd" && opens_line && !is_open && is_downward(folder) => {
                self.folder = Some(folder.clone());
            }
            [cd, ..] if cd == "cd" => {
                self.doubt("has a `cd` that is not first, or not to a plain path; use `cwd`");
            }
            _ => {}
        }
        push_new(&mut self.commands, Command { known, is_open });
    }

    fn ensure_few(&self) -> Result<(), Error> {
        if self.commands.len() + self.variables.len() + self.files.len() <= MAX_PARTS {
            return Ok(());
        }
        let problem = "it may have at most 256 commands, variables and files; split it";
        Err(Error::invalid_params("command", problem))
    }
}

/// Whether every shell ends `token` where the operator `next` starts, with no blank between.
fn can_touch(token: &Token<'_>, next: &str) -> bool {
    match token {
        _ if next.is_empty() => true,
        // In bash, `10>` and `{name}>` choose a descriptor.
        Token::Word(Word { source, .. }) if is_redirection(next) => {
            !(source.starts_with('{') || source.len() > 1 && is_number(source))
        }
        Token::Word(word) => next != "(" || !KEYWORDS.contains(&word.source),
        Token::Operator { text, .. } => match (*text, next) {
            ("(", "(") => false,
            ("(" | ")" | "\n" | ">&-" | "<&-", _) => true,
            (text, "(" | ")") => SEPARATORS.contains(&text),
            _ => false,
        },
    }
}

fn is_redirection(operator: &str) -> bool {
    operator.contains(['<', '>']) && !operator.ends_with('(')
}

fn is_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A shell takes `..` back along links, where the system would not.
fn is_downward(path: &str) -> bool {
    !path.starts_with('-') && !path.split('/').any(|name| name == "..")
}

fn push_new<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}
