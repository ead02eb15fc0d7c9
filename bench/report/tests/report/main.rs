//! From files to the page.

mod breakdown;
mod damage;
mod distributions;
mod formats;
mod harness;
mod intervals;
mod load;
mod logs;
mod page;
mod plots;
mod samples;
mod spreadsheets;
