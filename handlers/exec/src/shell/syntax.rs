//! From a line to its words and operators.
//!
//! The parser says whether the line is well formed, and where tokens and substitutions lie. It
//! knows bash and forgives much, while `/bin/sh` runs the line, so its answer is not trusted:
//! every byte must belong to a token, a blank, a comment or a here-document that all POSIX shells
//! read alike. Anything else is a doubt. Reading goes on after one, to find what parts it can.

use std::cell::Cell;
use std::ops::{ControlFlow, Range};

use tenure_kernel::Error;
use tree_sitter::{Node, ParseOptions, ParseState, Parser};

use super::heredoc::{self, HereDocument};
use super::parts::Parts;
use super::word::{Doubt, Token, UNCLEAR, Word};
use crate::EnsureLive;

const MAX_NESTING: usize = 16;
const SUBSTITUTION: &str = "command_substitution";
const HERE_DOCUMENT: Doubt = "has a here-document whose end is not clear";

pub(super) fn parts_of(source: &str, ensure_live: EnsureLive) -> Result<Parts, Error> {
    let (mut parts, budget) = (Parts::default(), ParseBudget { spent: Cell::new(0), ensure_live });
    read(source, &mut parts, 0, &budget).map(|()| parts)
}

/// Some lines would take the parser quadratic time, in its own steps or in reading ahead.
struct ParseBudget<'a> {
    spent: Cell<usize>,
    ensure_live: EnsureLive<'a>,
}

impl ParseBudget<'_> {
    /// The unit is one byte read.
    const MAX: usize = 4 << 20;
    const CHUNK: usize = 64;
    /// The parser reports its progress once in a hundred steps.
    const REPORT: usize = 16 << 10;

    fn spend(&self, amount: usize) -> Result<(), Error> {
        self.spent.set(self.spent.get().saturating_add(amount));
        if self.spent.get() > Self::MAX {
            let problem = "it has too many words and operators; put the script in a file";
            return Err(Error::invalid_params("command", problem));
        }
        (self.ensure_live)()
    }
}

/// Adds the parts of `source` to `parts`.
fn read(
    source: &str,
    parts: &mut Parts,
    depth: usize,
    budget: &ParseBudget<'_>,
) -> Result<(), Error> {
    let documents = heredoc::find(source);
    let text = heredoc::disguise(source, &documents);
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).map_err(super::broken)?;
    let mut progress = |_: &ParseState| {
        budget.spend(ParseBudget::REPORT).map_or(ControlFlow::Break(()), ControlFlow::Continue)
    };
    let options = ParseOptions::new().progress_callback(&mut progress);
    let mut input = |offset: usize, _| {
        let rest =
            budget.spend(ParseBudget::CHUNK).ok().and(text.get(offset..)).unwrap_or_default();
        &rest[..rest.len().min(ParseBudget::CHUNK)]
    };
    let tree = parser.parse_with_options(&mut input, None, Some(options));
    budget.spend(0)?;
    let tree = tree.ok_or_else(|| super::broken("it gave no tree"))?;
    if tree.root_node().has_error() {
        parts.doubt("does not parse");
    }
    let line = Line { source, documents: &documents, budget };
    Level::read(line, tree.root_node(), 0..source.len(), parts, depth)
}

#[derive(Clone, Copy)]
struct Line<'a> {
    source: &'a str,
    documents: &'a [HereDocument],
    budget: &'a ParseBudget<'a>,
}

/// The reading of a whole line, or of the inside of one substitution.
struct Level<'a, 'p> {
    line: Line<'a>,
    parts: &'p mut Parts,
    depth: usize,
    tokens: Vec<Token<'a>>,
    /// Its body starts after the next newline.
    pending: Option<&'a HereDocument>,
}

impl<'a, 'p> Level<'a, 'p> {
    fn read(
        line: Line<'a>,
        parent: Node<'_>,
        span: Range<usize>,
        parts: &'p mut Parts,
        depth: usize,
    ) -> Result<(), Error> {
        if depth > MAX_NESTING {
            let problem = "substitutions may nest at most 16 deep; put the script in a file";
            return Err(Error::invalid_params("command", problem));
        }
        let mut level = Self { line, parts, depth, tokens: Vec::new(), pending: None };
        let is_token = |node: &Node<'_>| {
            let whole = ["string", "simple_expansion", "expansion", SUBSTITUTION];
            node.child_count() == 0 || whole.contains(&node.kind())
        };
        let mut done = span.start;
        for node in outermost(parent, is_token) {
            let Some(place) = line.place_of(node) else { continue };
            // What is skipped here falls into a gap, where only blanks pass.
            if place.start >= done && place.end <= span.end {
                let touches_previous = level.gap(done..place.start)?;
                done = level.token(node, place, touches_previous)?;
            }
        }
        level.gap(done..span.end)?;
        if level.pending.is_some() {
            level.parts.doubt(HERE_DOCUMENT);
        }
        level.parts.add(level.tokens, depth == 0)
    }

    /// Reads what lies between two tokens, and says whether they touch.
    fn gap(&mut self, gap: Range<usize>) -> Result<bool, Error> {
        let (mut at, mut touches) = (gap.start, true);
        while at < gap.end {
            match self.line.source.as_bytes()[at..gap.end] {
                [b'\\', b'\n', ..] => at += 1,
                [b' ' | b'\t', ..] => touches = false,
                [b'\n', ..] => {
                    touches = false;
                    self.tokens.push(Token::Operator { text: "\n", touches_previous: false });
                    if let Some(document) = self.pending.take() {
                        if document.body.start == at + 1 && document.body.end <= gap.end {
                            self.here_document(document)?;
                            at = document.body.end - 1;
                        } else {
                            self.parts.doubt(HERE_DOCUMENT);
                        }
                    }
                }
                _ => self.parts.doubt(UNCLEAR),
            }
            at += 1;
        }
        // A shell drops a backslash and a newline before it looks for tokens.
        if touches && !gap.is_empty() && !self.tokens.is_empty() {
            self.parts.doubt(UNCLEAR);
        }
        Ok(touches)
    }

    fn here_document(&mut self, document: &HereDocument) -> Result<(), Error> {
        let body = &self.line.source[document.body.clone()];
        if document.is_quoted || !body.contains(['$', '`', '\\']) {
            return Ok(());
        }
        self.parts.doubt("has a here-document with expansions; quote its delimiter");
        // The body is expanded much as a string is, so this finds the commands in it.
        let string = format!("\"$_{}\"", body.replace('"', " "));
        read(&string, self.parts, self.depth + 1, self.line.budget)
    }

    /// Reads one token, or one piece of a word, and returns where it ends.
    fn token(
        &mut self,
        node: Node<'_>,
        place: Range<usize>,
        touches_previous: bool,
    ) -> Result<usize, Error> {
        let source = self.line.source;
        let (text, onward) = (&source[place.clone()], &source[place.start..]);
        let in_word = touches_previous && matches!(self.tokens.last(), Some(Token::Word(_)));
        if node.kind() == "comment" && text.starts_with('#') && !in_word {
            if onward.split('\n').next() != Some(text) {
                self.parts.doubt(UNCLEAR);
            }
            return Ok(place.end);
        }
        if text == "<" && onward.starts_with("<<") {
            let document = self.line.documents.iter().find(|it| it.operator == place.start);
            if document.is_none() || self.pending.is_some() {
                self.parts.doubt(HERE_DOCUMENT);
            }
            self.pending = document;
            self.tokens.push(Token::Operator { text: "<<", touches_previous });
            return Ok(place.start + if onward.starts_with("<<-") { 3 } else { 2 });
        }
        if !node.is_named() && text.starts_with([';', '&', '|', '<', '>', '(', ')']) {
            self.tokens.push(Token::Operator { text, touches_previous });
            return Ok(place.end);
        }

        let mut word = match self.tokens.pop_if(|_| in_word) {
            Some(Token::Word(word)) => word,
            _ => Word::starting_at(place.start),
        };
        let substitutions = self.substitutions(node, place.start)?;
        let added = match node.kind() {
            "raw_string" => word.add_single_quoted(text),
            "string" => word.add_double_quoted(text, &substitutions),
            "simple_expansion" | "expansion" => word.add_variable(text),
            SUBSTITUTION => {
                word.add_unknown();
                Ok(())
            }
            _ => word.add_unquoted(text),
        };
        if let Err(doubt) = added {
            word.add_unknown();
            self.parts.doubt(doubt);
        }
        word.source = &source[word.start..place.end];
        self.tokens.push(Token::Word(word));
        Ok(place.end)
    }

    /// Reads the substitutions in a piece of a word, and returns their places, counted from `base`.
    fn substitutions(&mut self, piece: Node<'_>, base: usize) -> Result<Vec<Range<usize>>, Error> {
        let is_substitution = |node: &Node<'_>| node.kind() == SUBSTITUTION;
        let nodes =
            if is_substitution(&piece) { vec![piece] } else { outermost(piece, is_substitution) };
        let mut places = Vec::new();
        for node in nodes {
            let Some(place) = self.line.place_of(node) else { continue };
            let text = &self.line.source[place.clone()];
            let inside = if text.starts_with("$(") && text.ends_with(')') {
                if text.starts_with("$((") {
                    self.parts.doubt(UNCLEAR);
                }
                place.start + 2..place.end - 1
            } else {
                self.parts.doubt("has a substitution that is not written `$(COMMAND)`");
                place.start + 1..place.end - 1
            };
            Level::read(self.line, node, inside, self.parts, self.depth + 1)?;
            places.push(place.start - base..place.end - base);
        }
        Ok(places)
    }
}

impl Line<'_> {
    /// Where `node` lies, without the blanks that the parser counts into some tokens. `None` if
    /// that leaves nothing.
    fn place_of(&self, node: Node<'_>) -> Option<Range<usize>> {
        let text = self.source.get(node.byte_range())?.trim_start_matches([' ', '\t', '\n']);
        (!text.is_empty()).then(|| node.end_byte() - text.len()..node.end_byte())
    }
}

/// The nodes beneath `parent` that are `wanted` and lie in no other such node, in order. A long
/// list is a deep tree, so this does not recurse.
fn outermost<'t>(parent: Node<'t>, wanted: impl Fn(&Node<'t>) -> bool) -> Vec<Node<'t>> {
    let (mut found, mut cursor) = (Vec::new(), parent.walk());
    let mut has_node = cursor.goto_first_child();
    while has_node {
        if wanted(&cursor.node()) {
            found.push(cursor.node());
        } else if cursor.goto_first_child() {
            continue;
        }
        while has_node && !cursor.goto_next_sibling() {
            has_node = cursor.goto_parent();
        }
    }
    found
}
