//! What an operator installs: `make install`, the systemd unit, the dissector and the Docker files.

mod boot;
mod dissector;
mod docker;
mod install;
mod roce;
mod samples;
mod service;
mod tools;
