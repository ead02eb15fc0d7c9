//! Holds the C programs to the Rust rule: both get the same packets, and must answer and count
//! alike.

mod arithmetic;
mod both;
mod differential;
mod loading;
