//! A chart as SVG that needs no script.
//!
//! Text and grid are placed in percent, and only the shapes are stretched. So a chart takes any
//! width, and its labels keep their size.

use std::fmt::{self, Display, Formatter};

use super::axis::Axis;
use super::html::Text;

/// The side of the square in which shapes are drawn.
const SIDE: f64 = 1000.0;

/// `x` and `y`, in the axes' units.
pub(super) type Point = (f64, f64);

pub(super) struct Chart {
    title: String,
    /// The text for screen readers.
    pub description: String,
    is_wide: bool,
    x_name: &'static str,
    x: Axis,
    y: Axis,
    /// Each entry's class and name.
    legend: Vec<(String, String)>,
    shapes: String,
    /// Dots and labels, which are not stretched.
    marks: String,
}

impl Chart {
    pub fn new(title: String, (x_name, x): (&'static str, Axis), y: Axis) -> Self {
        let (description, legend, shapes, marks) = Default::default();
        Self { title, description, is_wide: false, x_name, x, y, legend, shapes, marks }
    }

    /// Adds a legend entry for a CSS class.
    pub fn add_legend(&mut self, class: &str, name: &str) {
        self.legend.push((class.into(), name.into()));
    }

    pub fn line(&mut self, class: &str, points: impl Iterator<Item = Point>) {
        let mut corners = Vec::from_iter(points.map(|(x, y)| {
            ((SIDE * self.x.place(x)).round(), (SIDE * (1.0 - self.y.place(y))).round())
        }));
        corners.dedup();
        let is_needed = |&place: &usize| {
            let beside = [place.wrapping_sub(1), place + 1].map(|place| corners.get(place));
            beside.iter().any(|other| other.is_none_or(|other| other.1 != corners[place].1))
        };
        let needed = (0..corners.len()).filter(is_needed).map(|place| corners[place]);
        let path = String::from_iter(needed.map(|(x, y)| format!("{x} {y} ")));
        if !path.is_empty() {
            // The stroke of no length makes a lone point visible.
            self.shapes += &format!(r#"<path class="{class}" d="M{path}h0"/>"#);
        }
    }

    /// Draws a point with a tooltip.
    pub fn dot(&mut self, class: &str, point: Point, hint: &str) {
        let ((x, y), hint) = (self.percent(point), Text(hint));
        self.marks += &format!(
            r#"<circle class="{class}" cx="{x:.2}%" cy="{y:.2}%" r="3.5"><title>{hint}</title></circle>"#
        );
    }

    /// Names the area between two heights at its right end, if there is room.
    pub fn label_band(&mut self, low: f64, high: f64, name: &str) {
        if self.y.place(high) - self.y.place(low) > 0.085 {
            let (y, name) = (100.0 * (1.0 - self.y.place(low.midpoint(high))), Text(name));
            self.marks +=
                &format!(r#"<text class="band" x="100%" dx="-8" y="{y:.2}%">{name}</text>"#);
        }
    }

    /// Writes the charts in two columns. If their number is odd, the first takes a whole row.
    pub fn write_all(out: &mut Formatter<'_>, mut charts: Vec<Self>) -> fmt::Result {
        if charts.len() % 2 == 1 {
            charts[0].is_wide = true;
        }
        write!(out, r#"<div class="pair">"#)?;
        charts.iter().try_for_each(|chart| write!(out, "{chart}"))?;
        writeln!(out, "</div>")
    }

    fn percent(&self, (x, y): Point) -> Point {
        (100.0 * self.x.place(x), 100.0 * (1.0 - self.y.place(y)))
    }
}

impl Display for Chart {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let (title, description) = (Text(&self.title), Text(&self.description));
        let width = if self.is_wide { " wide" } else { "" };
        let scale = if self.y.is_logarithmic { " <small>log scale</small>" } else { "" };
        write!(out, r#"<figure class="card{width}"><figcaption><h3>{title}{scale}</h3><ul>"#)?;
        for (class, name) in &self.legend {
            let key = format!(r#"<path class="{class}" d="M2 6h20"/>"#);
            write!(out, r#"<li><svg aria-hidden="true">{key}</svg>{}</li>"#, Text(name))?;
        }
        write!(out, r#"</ul></figcaption><div class="plot">"#)?;
        write!(out, r#"<svg role="img" aria-label="{title}. {description}">"#)?;
        for (value, label) in &self.y.ticks {
            let y = 100.0 * (1.0 - self.y.place(*value));
            write!(out, r#"<line x2="100%" y1="{y:.2}%" y2="{y:.2}%"/>"#)?;
            write!(out, r#"<text class="y" x="-8" y="{y:.2}%">{label}</text>"#)?;
        }
        for (value, label) in &self.x.ticks {
            let x = 100.0 * self.x.place(*value);
            write!(out, r#"<text class="x" x="{x:.2}%" y="100%" dy="18">{label}</text>"#)?;
        }
        write!(out, r#"<text class="x" x="50%" y="100%" dy="35">{}</text>"#, self.x_name)?;
        write!(out, r#"<svg viewBox="0 0 {SIDE} {SIDE}" preserveAspectRatio="none">"#)?;
        writeln!(out, "{}</svg>{}</svg></div></figure>", self.shapes, self.marks)
    }
}
