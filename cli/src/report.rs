//! `wiresum report`.

use std::path::PathBuf;

use clap::Args;
use wiresum_report::{Decimal, Error, Results};

use crate::failure::Failure;

const EXAMPLES: &str = "\
Examples:
  wiresum bench allreduce -n 2 --repeats 9 --hdr-log ours.hlog --json > ours.json
  wiresum report ours.json ours.hlog osu.txt fpga.csv --published --output report.html --svg plots

A 95% confidence interval needs 6 repeats or more.
osu_allreduce does not print its number of ranks: add a line such as `# workers: 8` above its table.
Run it with -z for its percentiles.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Report {
    /// Our JSON, CSV or histogram log, the output of osu_allreduce, all_reduce_perf or IMB-MPI1,
    /// or a CSV file with the columns bytes and mean_us
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Write the page here
    #[arg(long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,
    /// Also write each plot as an SVG file, into this folder
    #[arg(long, value_name = "FOLDER")]
    svg: Option<PathBuf>,
    /// Add the published figures of a Tofino and of SHARP, marked as other hardware
    #[arg(long)]
    published: bool,
    /// The decimal mark of CSV files, where a number such as 1.658 leaves it open
    #[arg(long, value_name = "point|comma")]
    decimal: Option<Decimal>,
}

impl Report {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let mut results = Results::default();
        results.decimal = self.decimal;
        self.files.iter().try_for_each(|file| results.read(file))?;
        if self.published {
            results.add_published();
        }
        for path in wiresum_report::save(&results, &self.output, self.svg.as_deref())? {
            tracing::info!("wrote {}", path.display());
        }
        Ok(())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::new(error.is_usage(), error)
    }
}
