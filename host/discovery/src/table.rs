//! Text in styles, and in columns that line up.

use unicode_width::UnicodeWidthStr;

use crate::text;

const GAP: &str = "  ";

/// How text looks on a terminal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Style {
    /// With no escape codes.
    #[default]
    Plain,
    /// For headings, and the chosen route.
    Bold,
    /// For what matters less.
    Dim,
    /// Green.
    Good,
    /// Yellow.
    Warning,
    /// Red.
    Bad,
}

impl Style {
    /// `text` in this style, if there is `colour`.
    pub fn paint(self, text: &str, colour: bool) -> String {
        let code = match self {
            _ if !colour || text.is_empty() => return text.to_owned(),
            Self::Plain => return text.to_owned(),
            Self::Bold => "1",
            Self::Dim => "2",
            Self::Good => "32",
            Self::Warning => "33",
            Self::Bad => "31",
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }
}

/// A piece of printable text and its style. Strings convert into plain ones.
#[derive(Clone, Debug, Default)]
pub struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    /// `text` in this style, with its control characters made harmless.
    pub fn new(style: Style, text: impl AsRef<str>) -> Self {
        Self { text: text::one_line(text.as_ref()), style }
    }

    /// Its text, in its style if there is `colour`.
    pub fn paint(&self, colour: bool) -> String {
        self.style.paint(&self.text, colour)
    }
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::new(Style::Plain, text)
    }
}

/// Rows of cells. The last cell of a row that is shorter than others runs on past its column.
#[derive(Debug, Default)]
pub struct Table {
    rows: Vec<Vec<Cell>>,
    right_aligned: Vec<usize>,
    indent: usize,
}

impl Table {
    /// A table under these headings. [`Table::default`] has none.
    pub fn new<T: AsRef<str>>(headings: impl IntoIterator<Item = T>) -> Self {
        let mut table = Self::default();
        table.row(headings.into_iter().map(|heading| Cell::new(Style::Dim, heading)));
        table
    }

    /// Aligns these columns, counted from 0, to the right.
    pub fn right(mut self, columns: impl IntoIterator<Item = usize>) -> Self {
        self.right_aligned.extend(columns);
        self
    }

    /// Begins every row with this many spaces.
    pub fn indent(mut self, spaces: usize) -> Self {
        self.indent = spaces;
        self
    }

    /// Adds a row.
    pub fn row<T: Into<Cell>>(&mut self, cells: impl IntoIterator<Item = T>) {
        self.rows.push(cells.into_iter().map(Into::into).collect());
    }

    /// The lines of the table, each with its line break.
    pub fn render(&self, colour: bool) -> String {
        let columns = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let mut widths = vec![0; columns];
        for row in &self.rows {
            let measured = if row.len() < columns { row.len().saturating_sub(1) } else { columns };
            for (width, cell) in widths.iter_mut().zip(&row[..measured]) {
                *width = cell.text.width().max(*width);
            }
        }
        let mut rendered = String::new();
        for row in &self.rows {
            let cell = |(column, cell): (usize, &Cell)| {
                let padding = " ".repeat(widths[column].saturating_sub(cell.text.width()));
                if self.right_aligned.contains(&column) {
                    padding + &cell.paint(colour)
                } else {
                    cell.paint(colour) + &padding
                }
            };
            let cells: Vec<_> = row.iter().enumerate().map(cell).collect();
            rendered += (" ".repeat(self.indent) + &cells.join(GAP)).trim_end();
            rendered.push('\n');
        }
        rendered
    }
}

#[cfg(test)]
mod tests {
    use super::Table;

    #[test]
    fn columns_line_up_by_display_width_and_short_rows_run_on() {
        let mut table = Table::new(["ID", "NAME", "N"]).right([2]);
        table.row(["a", "显卡卡", "100"]);
        table.row(["b", "a long note that runs on"]);
        let expected = "ID  NAME      N\na   显卡卡  100\nb   a long note that runs on\n";
        assert_eq!(table.render(false), expected);
    }
}
