use super::*;

fn size(rows: u16, columns: u16) -> Size {
    NonZeroU16::new(rows).zip(NonZeroU16::new(columns)).unwrap()
}

#[test]
fn only_known_sequences_pass_wherever_the_output_is_split() {
    let same = |text| (text, text);
    for (printed, shown) in [
        same("é\t日本\x07\r\n\x1b[2J\x1b[3;4H\x1b[1;38:5:7;48;2;1;2;3m\x1b[m\x1bM"),
        same("\x1b[6n\x1b[c\x1b[>q\x1b[?u\x1b[?2026$p\x1b]11;?\x1b\\\x1b]0;a;b\x07"),
        same("\x1b]8;;https://example.com/\x07a\x1b]8;;\x1b\\"),
        // The clipboard, the palette, the font, a file transfer, and a link that starts a program.
        (
            "\x1b]52;c;?\x07\x1b]10;#000\x07\x1b]4;1;?;7;#000\x07\x1b]50;x\x07\x1b]1337;File=\x07",
            "",
        ),
        ("\x1b]8;;ssh://a\x07", "\x1b]8;;\x1b\\"),
        // Replies in the guest's words, the answerback, the window, the printer, and keys' meanings.
        ("\x1b[21t\x1bP$qy\x1b\\\x1b[?121$p\x05\x1b[8;1;1t\x1b[5i\x1bP0;1|17/79\x1b\\", ""),
        ("\x1bPtmux;a\x1b\\\x1b_Ga\x1b\\\x1b%@\x1b#8\x1b[?2;5;6;69l\x1b[2;12h\x1b[1;1;1;1;1T", ""),
        ("\u{9b}2J\x1b]0;\u{9c}\x07", "2J"),
        ("\x1b(0lqk\x1b(Bq\x1b)0\x0ex\x0fx", "┌─┐q│x"),
        ("\x1b[?47;1049;5;25h\x1b[65535b", "\x1b[?1049h\x1b[H\x1b[?25h\x1b[1024b"),
        ("\x1b[<9u\x1b[>1u\x1b[=2;2u\x1b[<9u", "\x1b[>1u\x1b[<u\x1b[>3u\x1b[<u"),
        ("a\x1b[1", "a"),
        (&format!("\x1b]8;;https://{}\x07a", "a".repeat(1100)), "a"),
    ] {
        for at in 0..=printed.len() {
            let (mut screen, (start, end)) =
                (Screen::new(size(24, 80)), printed.as_bytes().split_at(at));
            assert_eq!(screen.pass(start) + &screen.pass(end), shown, "split at {at}");
        }
    }
}

/// Up to a hundred pieces of sequences, whole sequences and stray bytes.
fn output(random: &mut fastrand::Rng) -> Vec<u8> {
    const PIECES: &str = "\x1b[ \x1b[ \x1b[? \x1b[> \x1b] \x1bP \x1b \x1b( \x07 \r \n \t \x08 ; : 0 1 2 4 7 25 \
        65535 h l m r u b H J K L M P S T X @ c 日 e\u{301} \x1b[?1049h \x1b[?1049l \x1b[?1003h \
        \x1b[?25l \x1b[?2004h \x1b[?1h \x1b= \x1b[2;3r \x1b[41m \x1b7 \x1b8 \x1b[!p";
    let pieces = Vec::from_iter(PIECES.split(' '));
    let piece = |_| match random.u8(..20) {
        0 => vec![random.u8(..)],
        _ => pieces[random.usize(..pieces.len())].into(),
    };
    (0..100).flat_map(piece).collect()
}

#[test]
fn whatever_a_guest_prints_its_screen_and_modes_can_be_taken_away_and_given_back() {
    let modes = |terminal: &vt100::Parser| {
        let screen = terminal.screen();
        let rows = screen.rows(0, u16::MAX).map(|row| row.trim_end().to_owned());
        let drawn = screen.alternate_screen().then(|| Vec::from_iter(rows));
        (drawn, screen.hide_cursor(), screen.input_mode_formatted())
    };
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (rows, columns) = size(random.u16(1..8), random.u16(1..12));
        let mut terminal = vt100::Parser::new(rows, columns, 0);
        let (usual, mut screen) = (modes(&terminal), Screen::new((rows, columns)));
        let shown = screen.pass(&output(&mut random));
        assert!(
            !shown.contains(|it: char| it.is_control() && !matches!(it, '\x07'..='\r' | '\x1b'))
        );
        terminal.process(shown.as_bytes());
        let guests = modes(&terminal);

        terminal.process(screen.leave().as_bytes());
        assert_eq!(modes(&terminal), usual, "{shown:?}");
        terminal.process(screen.enter().as_bytes());
        assert_eq!(modes(&terminal), guests, "{shown:?}");

        screen.resize(size(random.u16(1..8), random.u16(1..12)));
        screen.pass(&output(&mut random));
        assert_eq!(screen.enter().starts_with("\x1b[?1049h"), screen.is_alternate());
    }
}
