//! The screen, on the recordings that are kept.

use ratatui::buffer::Cell;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Rect;

use super::*;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");
const PLAIN: Palette = Palette { colour: false, unicode: true };

fn screen(deck: &mut Deck, controls: &mut Controls, (width, height): (u16, u16)) -> String {
    let (cluster, mut buffer) = (deck.cluster().unwrap(), Buffer::empty(Rect::new(0, 0, width, height)));
    draw(deck, &cluster, controls, PLAIN, &mut buffer);
    let line =
        |cells: &[Cell]| String::from_iter(cells.iter().map(Cell::symbol)).trim_end().to_owned() + "\n";
    buffer.content.chunks(usize::from(width).max(1)).map(line).collect()
}

fn open(name: &str) -> Deck {
    Deck::open(&[format!("{DATA}/{name}")], &Via::default()).unwrap()
}

#[test]
fn each_tab_shows_what_was_accepted() {
    let (mut deck, mut controls, mut shown) = (open("cluster"), Controls::default(), String::new());
    for keys in ["1", "4", "j1", "2", "3", "5", "?"] {
        keys.chars().for_each(|key| _ = controls.press(KeyCode::Char(key).into(), &mut deck));
        shown += &format!("{}\n", screen(&mut deck, &mut controls, (80, 24)));
    }
    insta::with_settings!({snapshot_path => DATA, prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("screens", shown);
    });
}

#[test]
fn every_cause_is_named_at_80_columns_and_drawn_at_any_size() {
    for entry in std::fs::read_dir(format!("{DATA}/causes")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let Some(cause) = name.strip_suffix(".fadvise") else { continue };
        let (mut deck, mut controls) = (open(&format!("causes/{name}")), Controls::default());
        let shown = screen(&mut deck, &mut controls, (80, 24));
        assert!(shown.contains(cause), "{cause}:\n{shown}");
        for size in [(0, 0), (1, 1), (9, 30), (200, 4)] {
            assert!(!screen(&mut deck, &mut controls, size).contains('\x1b'));
        }
    }
}
