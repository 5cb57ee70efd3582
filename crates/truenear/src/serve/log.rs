//! The log, which goes to standard error.

use super::args::LogArgs;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn start(args: &LogArgs) {
    let log = tracing_subscriber::fmt().with_max_level(args.log_level).with_target(false);
    let log = log.with_writer(std::io::stderr).log_internal_errors(false);
    match args.log_format {
        LogFormat::Text => log.init(),
        LogFormat::Json => {
            log.json().flatten_event(true).with_current_span(false).with_span_list(false).init()
        }
    }
}
