//! The life of a job, whatever its work.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use truenear_core::limits::{JOB_RESULT_BYTES_MAX, JOBS_KEPT_MAX, JOBS_RUNNING_MAX};
use truenear_core::{Code, Map, Metric, Schema};
use truenear_engine::jobs::{Job, JobInfo, JobKind, JobOutput, JobState};
use truenear_engine::{Collection, Engine, EngineError, Result};

use crate::support::{Rig, assert_refused, field};

/// Polls until the job has ended.
pub fn ended(engine: &Engine, job: &JobInfo) -> JobInfo {
    let started = Instant::now();
    loop {
        let job = engine.job(&job.id).unwrap();
        if !matches!(job.state, JobState::Running) {
            return job;
        }
        assert!(started.elapsed() < Duration::from_secs(300), "{job:?}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Its pages are never touched, so it takes no memory.
fn output(bytes: usize) -> Result<JobOutput> {
    Ok(JobOutput::Map(Map { ids: vec![0_u64; bytes / 8].into(), ..Map::default() }))
}

fn until_cancelled(job: &Job) -> Result<JobOutput> {
    loop {
        job.check()?;
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A job that runs `before`, and then waits for the sender to be dropped.
fn paused(docs: &Collection, before: fn(&Job) -> Result<()>) -> (JobInfo, mpsc::Sender<()>) {
    let ((reached, wait), (resume, resumed)) = (mpsc::channel(), mpsc::channel());
    let work = move |job: &Job| {
        reached.send(before(job)).unwrap();
        resumed.recv().unwrap_err();
        output(8)
    };
    let job = docs.start_job(JobKind::Map, work).unwrap();
    wait.recv().unwrap().unwrap();
    (job, resume)
}

#[tokio::test]
async fn progress_never_falls_and_is_one_only_with_the_result() {
    let rig = Rig::new();
    let docs = rig.docs(2, Metric::L2).await;
    let (job, resume) = paused(&docs, |job| [0.5, 0.25, f32::NAN].iter().try_for_each(|&at| job.advance(at)));
    assert_eq!((job.progress, rig.engine.job(&job.id).unwrap().progress), (0.0, 0.5));
    let (full, _resume) = paused(&docs, |job| job.advance(1.0));
    assert!(rig.engine.job(&full.id).unwrap().progress < 1.0);

    drop(resume);
    let done = ended(&rig.engine, &job);
    assert_eq!((done.progress, done.state.output()), (1.0, output(8).ok().as_ref()));
    let again = rig.engine.cancel_job(&job.id).unwrap();
    assert_eq!((again.state.output(), again.elapsed), (done.state.output(), done.elapsed));
    assert_eq!(rig.engine.jobs().unwrap().iter().map(|job| &job.id).collect::<Vec<_>>(), [&job.id, &full.id]);
}

#[tokio::test]
async fn an_error_or_a_panic_fails_only_that_job() {
    let rig = Rig::new();
    let docs = rig.docs(2, Metric::L2).await;
    let code = |work: fn(&Job) -> Result<JobOutput>| match ended(
        &rig.engine,
        &docs.start_job(JobKind::Map, work).unwrap(),
    )
    .state
    {
        JobState::Failed(error) => error.code(),
        other => panic!("{other:?}"),
    };
    for _ in 0..=JOBS_RUNNING_MAX {
        assert_eq!(code(|_| panic!("a bug")), Code::Internal);
    }
    assert_eq!(code(|_| Err(EngineError::TooManyHits)), Code::LimitExceeded);
}

#[tokio::test]
async fn a_cancelled_job_gives_no_result_and_a_committed_one_cannot_be_cancelled() {
    let rig = Rig::new();
    let docs = rig.docs(2, Metric::L2).await;
    let (plain, resume_plain) = paused(&docs, Job::check);
    let (committed, resume) = paused(&docs, Job::commit);
    docs.cancel_jobs(JobKind::Index);
    assert!(matches!(rig.engine.job(&plain.id).unwrap().state, JobState::Running));
    assert!(matches!(rig.engine.cancel_job(&plain.id).unwrap().state, JobState::Cancelled(None)));
    assert!(matches!(rig.engine.cancel_job(&committed.id).unwrap().state, JobState::Running));
    drop((resume_plain, resume));
    assert!(ended(&rig.engine, &committed).state.output().is_some());
    assert!(matches!(ended(&rig.engine, &plain).state, JobState::Cancelled(None)));
}

#[tokio::test]
async fn each_kind_has_its_own_limit_on_running_jobs() {
    let rig = Rig::new();
    let docs = rig.docs(2, Metric::L2).await;
    let mut running: Vec<_> = (0..JOBS_RUNNING_MAX).map(|_| paused(&docs, Job::check)).collect();
    assert_refused(docs.start_job(JobKind::Map, until_cancelled), Code::QueueFull, &["4 map jobs"]);
    docs.start_job(JobKind::Index, until_cancelled).unwrap();
    let (first, resume) = running.remove(0);
    drop(resume);
    ended(&rig.engine, &first);
    docs.start_job(JobKind::Map, until_cancelled).unwrap();
}

#[tokio::test]
async fn the_first_job_to_end_is_forgotten_past_either_limit() {
    let rig = Rig::new();
    let docs = rig.docs(2, Metric::L2).await;
    let run = |bytes| ended(&rig.engine, &docs.start_job(JobKind::Map, move |_| output(bytes)).unwrap()).id;
    let kept = || rig.engine.jobs().unwrap().into_iter().map(|job| job.id).collect::<Vec<_>>();
    let small: Vec<_> = (0..=JOBS_KEPT_MAX).map(|_| run(8)).collect();
    assert_eq!(kept(), small[1..]);
    assert_refused(rig.engine.job(&small[0]), Code::JobNotFound, &[&small[0]]);
    let halves = [0; 3].map(|_| run(JOB_RESULT_BYTES_MAX / 2));
    assert_eq!(kept(), halves[1..]);
}

#[tokio::test]
async fn dropping_a_collection_cancels_its_jobs_and_shutdown_waits_for_all() {
    let mut rig = Rig::new();
    let docs = rig.docs(2, Metric::L2).await;
    let other = rig.create("other", Schema::single(field(2, Metric::L2))).await;
    let (sender, returned) = mpsc::channel();
    let dropped = docs.start_job(JobKind::Index, until_cancelled).unwrap();
    let slow_to_stop = move |job: &Job| {
        until_cancelled(job).inspect_err(|_| {
            std::thread::sleep(Duration::from_millis(50));
            sender.send(()).unwrap();
        })
    };
    let spared = other.start_job(JobKind::Map, slow_to_stop).unwrap();

    rig.engine.drop_collection("docs").await.unwrap();
    let state = rig.engine.job(&dropped.id).unwrap().state;
    assert!(matches!(state, JobState::Cancelled(Some(EngineError::CollectionNotFound(_)))), "{state:?}");
    assert!(matches!(rig.engine.job(&spared.id).unwrap().state, JobState::Running));
    assert_refused(docs.start_job(JobKind::Map, until_cancelled), Code::CollectionNotFound, &["`docs`"]);

    rig.restart();
    assert_eq!(returned.try_recv(), Ok(()));
    assert_refused(other.start_job(JobKind::Map, until_cancelled), Code::ShuttingDown, &[]);
    assert_refused(rig.engine.job(&spared.id), Code::JobNotFound, &[]);
}
