//! The two ways to split training over ranks. Model parallelism splits the columns, and sums the
//! scores of each micro-batch. Data parallelism splits the rows, and sums each batch's gradient.

pub(crate) mod data_parallel;
mod fixed_point;
mod gradient_sum;
mod model_parallel;

pub(crate) use gradient_sum::{Extras, GradientSum};
pub(crate) use model_parallel::{Activations, Consumer, Health, LARGEST, Pipeline};
