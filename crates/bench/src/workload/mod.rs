//! The workloads. Each adds its cases to a table as it goes, so a failure loses none that came before.

mod bare_table;
mod isolation;
mod ivf;
mod judge;
mod lifecycle;
mod multivectors;
mod overload;
mod pool;
mod recommender;
mod scale;
mod search;
mod served;
mod small;
mod tenants;
mod text;
mod tiers;
mod write;

use anyhow::Result;

use super::args::Workload;
use super::report::Table;
use super::session::Session;

/// Timed calls by one client in one case, for a median.
const CALLS: usize = 100;
/// The same where a rate or a high percentile is wanted.
const SUSTAINED_CALLS: usize = 10_000;
/// Where k is not what is being varied.
const K: usize = 10;

pub fn run(workload: Workload, session: &Session, table: &mut Table) -> Result<()> {
    match workload {
        Workload::Search => search::search(session, table),
        Workload::Filters => search::filters(session, table),
        Workload::Qdrant => search::qdrant(session, table),
        Workload::Ivf => ivf::ivf(session, table),
        Workload::Clients => served::clients(session, table),
        Workload::Arrivals => served::arrivals(session, table),
        Workload::Recommender => recommender::recommender(session, table),
        Workload::Text => text::text(session, table),
        Workload::Replies => text::replies(session, table),
        Workload::Pool => pool::pool(session, table),
        Workload::Tiers => tiers::tiers(session, table),
        Workload::Scale => scale::scale(session, table),
        Workload::Multivectors => multivectors::multivectors(session, table),
        Workload::Cache => tiers::cache(session, table),
        Workload::Ingest => write::ingest(session, table),
        Workload::Writers => write::writers(session, table),
        Workload::Mixed => write::mixed(session, table),
        Workload::Overload => overload::overload(session, table),
        Workload::Isolation => isolation::isolation(session, table),
        Workload::Restart => lifecycle::restart(session, table),
        Workload::Growth => lifecycle::growth(session, table),
        Workload::Small => small::small(session, table),
        Workload::Tenants => tenants::tenants(session, table),
        Workload::Collections => lifecycle::collections(session, table),
    }
}
