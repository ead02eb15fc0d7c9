//! `wiresum bench`.

mod allreduce;
mod compare;
mod engine;
mod launcher;
mod mpi;
mod share;
mod train;
