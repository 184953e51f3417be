//! Two traces side by side, as one web page.

use maud::html;

use super::assessment::rows;
use super::{article, page};
use crate::Comparison;
use crate::render::comparison::{footer, outline, subtitle};

pub fn comparison(it: &Comparison) -> String {
    let (outline, verdict) = (outline(it), it.reports.after.figures.verdict);
    let chapters = [("evidence", "Side by side", rows(&outline.evidence))];
    page(&outline.title, article(&outline, (verdict, &subtitle(it)), html! {}, &chapters), &footer())
}
