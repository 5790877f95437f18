//! Prints, as SVG, when a thousand clients that lose their server at once try again, for each kind of jitter.

use seqline_retry::{Backoff, Jitter};

const CLIENTS: u64 = 1000;
const SECONDS: usize = 70;
const BINS_PER_SECOND: usize = 4;
const PIXELS_PER_SECOND: usize = 12;
const PANEL_HEIGHT: usize = 150;
const LEFT: usize = 50;

/// The attempts in each quarter of a second, while the server stays away.
fn attempts(jitter: Jitter) -> Vec<usize> {
    let mut bins = vec![0; SECONDS * BINS_PER_SECOND];
    for client in 0..CLIENTS {
        let mut time = 0.0;
        for delay in Backoff::default().jitter(jitter).delays(client) {
            time += delay.as_secs_f64();
            let Some(bin) = bins.get_mut((time * BINS_PER_SECOND as f64) as usize) else { break };
            *bin += 1;
        }
    }
    bins
}

fn panel(jitter: Jitter, top: usize) {
    let (bins, floor, width) = (attempts(jitter), top + PANEL_HEIGHT - 22, PIXELS_PER_SECOND / BINS_PER_SECOND);
    let peak = |from_second: usize| bins[from_second * BINS_PER_SECOND..].iter().copied().max().unwrap_or(0);
    let (total, right) = (bins.iter().sum::<usize>(), LEFT + SECONDS * PIXELS_PER_SECOND);
    let summary = format!("{total} attempts; peak {}, and {} after the first 10 s", peak(0), peak(10));
    println!(r#"<text x="{LEFT}" y="{}"><tspan font-weight="bold">{jitter:?}</tspan>: {summary}</text>"#, top + 18);
    for (count, y) in [(0, floor), (CLIENTS, floor - 100)] {
        println!(
            r##"<path d="M{LEFT} {y}H{right}" stroke="#ccd"/><text x="44" y="{}" text-anchor="end">{count}</text>"##,
            y + 4
        );
    }
    let bar =
        |(index, count): (usize, &usize)| format!("M{}.5 {floor}v-{}", LEFT + index * width + 1, *count as f64 / 10.0);
    let bars: String = bins.iter().enumerate().filter(|(_, count)| **count > 0).map(bar).collect();
    println!(r##"<path d="{bars}" stroke="#4f46e5" stroke-width="{width}"/>"##);
    for second in (0..=SECONDS).step_by(10) {
        println!(
            r#"<text x="{}" y="{}" text-anchor="middle">{second} s</text>"#,
            LEFT + second * PIXELS_PER_SECOND,
            floor + 15
        );
    }
}

fn main() {
    let kinds = [Jitter::None, Jitter::Full, Jitter::Equal, Jitter::Decorrelated];
    let (width, height) = (LEFT + SECONDS * PIXELS_PER_SECOND + 30, 30 + kinds.len() * PANEL_HEIGHT);
    println!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">"#
    );
    println!(r#"<rect width="{width}" height="{height}" fill="white"/>"#);
    println!(
        r#"<text x="{LEFT}" y="20" font-size="15">Attempts per quarter second, by {CLIENTS} clients whose server went away at 0 s</text>"#
    );
    for (index, jitter) in kinds.into_iter().enumerate() {
        panel(jitter, 28 + index * PANEL_HEIGHT);
    }
    println!("</svg>");
}
