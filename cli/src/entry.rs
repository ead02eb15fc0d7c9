//! What happens around every command: logging before it, and its error and exit status after.

use std::process::ExitCode;

use wiresum_dataplane::SWITCH_THREAD;
use wiresum_switch::console;

use crate::failure::Failure;
use crate::{output, relaunch};

/// Only a command that `is_switch` logs its switch's jobs. A lab's user need not hear of the one.
pub(crate) fn execute(is_switch: bool, command: impl FnOnce() -> Result<(), Failure>) -> ExitCode {
    let quiet_thread = (!is_switch).then_some(SWITCH_THREAD);
    let logging = console::start_logging(quiet_thread).map_err(Failure::usage);
    let outcome = logging.and_then(|()| command());
    wiresum_lab::exit_if_signalled();
    let Err(failure) = outcome else {
        return ExitCode::SUCCESS;
    };
    if !relaunch::report_to_launcher(&failure) {
        output::print_error(&failure);
    }
    failure.exit_code()
}
