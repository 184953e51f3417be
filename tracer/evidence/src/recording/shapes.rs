//! Numbers the shapes of the chunk that is being written.

use foldhash::HashMap;

use super::column::{Columns, put};
use super::shape::Shape;

const HINTS: usize = 256;

pub(super) struct Shapes {
    /// In the order of their numbers, each with its latest place.
    all: Vec<(Shape, u64)>,
    positions: HashMap<Shape, u32>,
    /// By [`Shape::scatter`], the position of the shape seen last. It saves most searches.
    hints: [u32; HINTS],
}

impl Default for Shapes {
    fn default() -> Self {
        Self { all: Vec::new(), positions: HashMap::default(), hints: [0; HINTS] }
    }
}

impl Shapes {
    /// Writes the shape's number, and the shape itself if it is new. Gives its latest place.
    #[inline(always)]
    pub(super) fn put(&mut self, columns: &mut Columns<Vec<u8>>, shape: Shape) -> &mut u64 {
        let hint = usize::from(shape.scatter());
        if self.all.get(self.hints[hint] as usize).is_none_or(|(hinted, _)| *hinted != shape) {
            self.hints[hint] = self.position(columns, shape);
        }
        put(&mut columns.order, u64::from(self.hints[hint]) + 1);
        &mut self.all[self.hints[hint] as usize].1
    }

    #[inline(never)]
    fn position(&mut self, columns: &mut Columns<Vec<u8>>, shape: Shape) -> u32 {
        *self.positions.entry(shape).or_insert_with(|| {
            shape.put(&mut columns.shapes);
            self.all.push((shape, 0));
            self.all.len() as u32 - 1
        })
    }

    /// Ends the chunk.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = Shape> {
        self.positions.clear();
        self.all.drain(..).map(|(shape, _)| shape)
    }
}
