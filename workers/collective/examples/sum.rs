//! Each rank adds its number: `wiresum run -n 4 -- target/release/examples/sum`.

use std::process::ExitCode;

use wiresum_collective::{Config, Error, Group, Op};

fn sum_of_ranks() -> Result<(), Error> {
    let mut group = Group::join(&Config::from_env()?)?;
    let mut numbers = [group.rank() as i32];
    group.allreduce(&mut numbers, Op::Sum)?;
    if group.rank() == 0 {
        println!("the ranks add up to {}", numbers[0]);
    }
    Ok(())
}

fn main() -> ExitCode {
    match sum_of_ranks() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
