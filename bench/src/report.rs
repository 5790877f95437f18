//! Collects the figures, and sets them against their targets.

use std::fmt::Write;

use crate::scenarios::targets::{Bound, TARGETS};

/// Where a figure stands: its table, its row and its column.
pub(crate) type Place = (&'static str, &'static str, &'static str);

#[derive(Default)]
pub(crate) struct Report {
    /// Each figure's runs, in the order of first appearance.
    figures: Vec<(Place, Vec<f64>)>,
    pub(crate) failures: Vec<String>,
}

impl Report {
    /// Notes one run's figures for a row.
    pub(crate) fn add(&mut self, table: &'static str, row: &'static str, cells: &[(&'static str, f64)]) {
        let shown: Vec<_> = cells.iter().map(|(column, value)| format!("{} {column}", number(*value))).collect();
        eprintln!("{table} / {row}: {}", shown.join(", "));
        for (column, value) in cells {
            match self.figures.iter_mut().find(|(place, _)| *place == (table, row, *column)) {
                Some((_, runs)) => runs.push(*value),
                None => self.figures.push(((table, row, column), vec![*value])),
            }
        }
    }

    pub(crate) fn fail(&mut self, message: String) {
        eprintln!("FAILED {message}");
        self.failures.push(message);
    }

    pub(crate) fn median(&self, place: Place) -> Option<f64> {
        let mut runs = self.figures.iter().find(|(other, _)| *other == place)?.1.clone();
        runs.sort_by(f64::total_cmp);
        Some((runs[runs.len() / 2] + runs[(runs.len() - 1) / 2]) / 2.0)
    }

    pub(crate) fn rows(&self, table: &str) -> Vec<&'static str> {
        self.distinct(|(other, row, _)| (other == table).then_some(row))
    }

    pub(crate) fn markdown(&self) -> String {
        let mut text = String::from("| Measure | Result | Target | Met |\n|---|--:|--:|---|\n");
        for target in TARGETS {
            let divisor = target.against.map_or(Some(1.0), |place| self.median(place));
            let Some(value) = self.median(target.figure).zip(divisor).map(|(figure, divisor)| figure / divisor) else {
                continue;
            };
            let (words, bound, met) = match target.bound {
                Bound::AtLeast(bound) => ("at least", bound, value >= bound),
                Bound::AtMost(bound) => ("at most", bound, value <= bound),
            };
            let (times, met) = (if target.against.is_some() { "x" } else { "" }, if met { "yes" } else { "**no**" });
            let _ = writeln!(text, "| {} | {}{times} | {words} {bound}{times} | {met} |", target.name, number(value));
        }
        for table in self.distinct(|(table, ..)| Some(table)) {
            let columns = self.distinct(|(other, _, column)| (other == table).then_some(column));
            let _ = writeln!(text, "\n| {table} | {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len()));
            for row in self.rows(table) {
                let cells: Vec<_> = columns
                    .iter()
                    .map(|column| self.median((table, row, column)).map(number).unwrap_or_default())
                    .collect();
                let _ = writeln!(text, "| {row} | {} |", cells.join(" | "));
            }
        }
        self.failures.iter().fold(text, |text, failure| text + "\nFailed: " + failure + "\n")
    }

    fn distinct(&self, pick: impl Fn(Place) -> Option<&'static str>) -> Vec<&'static str> {
        let mut names = Vec::new();
        for name in self.figures.iter().filter_map(|(place, _)| pick(*place)) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }
}

/// Three significant digits, which is more than repeats.
pub(crate) fn number(value: f64) -> String {
    match value.abs() {
        999_500.0.. => format!("{:.2}M", value / 1e6),
        9_995.0.. => format!("{}k", number(value / 1e3)),
        99.95.. => format!("{value:.0}"),
        9.995.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}
