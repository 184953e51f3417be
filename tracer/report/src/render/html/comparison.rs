//! Two traces side by side, as one web page.

use maud::html;

use super::{article, page, rows};
use crate::Comparison;
use crate::render::comparison::{footer, outline};

pub fn comparison(it: &Comparison) -> String {
    let outline = outline(it);
    let chapters = [("evidence", "Side by side", rows(&outline.evidence, None))];
    page(&outline.title, article(&outline, html! {}, &chapters), &footer())
}
