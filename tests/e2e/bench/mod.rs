//! `wiresum bench`.

mod allreduce;
mod compare;
mod echo;
mod engine;
mod launcher;
mod mpi;
mod share;
mod train;
