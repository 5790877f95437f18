//! Backoff, the policy and the breaker, on a paused clock.

use std::{
    future::{pending, ready},
    io,
    time::{Duration, UNIX_EPOCH},
};

use seqline_retry::{Backoff, Breaker, BreakerState, Failure, Fault, Jitter, Policy, Verdict};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);
const PASSING: Verdict = Verdict::Passing(Duration::ZERO);

fn steady() -> Policy {
    Policy::default().backoff(Backoff::default().jitter(Jitter::None))
}

/// The second at which each attempt began, when they fail with these verdicts and then succeed.
async fn attempts(policy: Policy, verdicts: &[Verdict]) -> (Vec<u64>, bool) {
    let (started, mut times) = (Instant::now(), Vec::new());
    let result = policy.run(1, || {
        times.push(started.elapsed().as_secs());
        ready(verdicts.get(times.len() - 1).copied().map_or(Ok(()), Err))
    });
    let succeeded = result.await.is_ok();
    (times, succeeded)
}

#[test]
fn delays_double_to_the_cap_and_start_over_when_forgotten() {
    let mut delays = Backoff::default().jitter(Jitter::None).delays(1);
    assert_eq!(Vec::from_iter(delays.by_ref().take(7).map(|delay| delay.as_secs())), [1, 2, 4, 8, 16, 30, 30]);
    assert_eq!(delays.nth(10_000), Some(30 * SECOND));
    delays.forget();
    assert_eq!(delays.draw(), SECOND);
}

#[test]
fn each_jitter_fills_its_range_and_stays_in_it() {
    for (jitter, least, most) in [(Jitter::Full, 0.0, 2.0), (Jitter::Equal, 1.0, 2.0), (Jitter::Decorrelated, 1.0, 9.0)]
    {
        let second_delay = |seed| Backoff::default().jitter(jitter).delays(seed).nth(1).unwrap().as_secs_f64();
        let drawn: Vec<_> = (0..5000).map(second_delay).collect();
        assert!(drawn.iter().all(|delay| (least..=most).contains(delay)), "{jitter:?}");
        assert!(
            drawn.iter().any(|delay| *delay < least + 0.1) && drawn.iter().any(|delay| *delay > most * 0.9),
            "{jitter:?}"
        );
        assert!(Backoff::default().jitter(jitter).delays(1).take(500).all(|delay| delay <= 30 * SECOND));
    }
}

#[test]
fn only_passing_faults_are_worth_a_retry() {
    let verdict = |status| Verdict::for_status(status, None, UNIX_EPOCH);
    assert_eq!([408, 429, 500, 503].map(verdict), [PASSING; 4]);
    assert_eq!([301, 400, 401, 404, 422].map(verdict), [Verdict::Lasting; 5]);
    assert_eq!(io::Error::from(io::ErrorKind::ConnectionReset).verdict(), PASSING);
    assert_eq!(io::Error::from(io::ErrorKind::PermissionDenied).verdict(), Verdict::Lasting);
}

#[test]
fn retry_after_is_seconds_or_a_date() {
    for (header, seconds) in
        [(" 7", 7), ("Thu, 01 Jan 1970 00:01:00 GMT", 50), ("Thu, 01 Jan 1970 00:00:01 GMT", 0), ("soon", 0)]
    {
        assert_eq!(
            Verdict::for_status(429, Some(header), UNIX_EPOCH + 10 * SECOND),
            Verdict::Passing(seconds * SECOND)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_is_repeated_until_it_works_fails_for_good_or_runs_out_of_attempts() {
    assert_eq!(attempts(steady(), &[PASSING; 3]).await, (vec![0, 1, 3, 7], true));
    assert_eq!(attempts(steady(), &[PASSING, Verdict::Lasting]).await, (vec![0, 1], false));
    assert_eq!(attempts(steady().attempts(2), &[PASSING; 3]).await, (vec![0, 1], false));
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_honoured_but_never_past_the_deadline() {
    assert_eq!(attempts(steady(), &[Verdict::Passing(20 * SECOND), PASSING]).await, (vec![0, 20, 22], true));
    let started = Instant::now();
    assert_eq!(attempts(steady(), &[Verdict::Passing(Duration::MAX)]).await, (vec![0], false));
    assert_eq!(started.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn hanging_attempts_time_out_and_the_last_is_cut_to_the_deadline() {
    let started = Instant::now();
    let result = steady().deadline(15 * SECOND).run(1, pending::<Result<(), Verdict>>).await;
    assert_eq!((result, started.elapsed()), (Err(Failure::TimedOut(4 * SECOND)), 15 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_breaker_opens_falls_back_tries_one_call_and_closes() {
    let breaker = Breaker::new(2, 10 * SECOND);
    let call = async |result| breaker.call(ready(result), |_| Ok("fallback")).await;
    for result in [Err(PASSING), Ok("fine"), Err(PASSING), Err(Verdict::Lasting), Err(PASSING), Err(PASSING)] {
        assert_eq!(call(result).await, result);
    }
    for (trial, state) in [(Err(PASSING), BreakerState::Open), (Ok("back"), BreakerState::Closed)] {
        assert_eq!(call(Ok("never made")).await, Ok("fallback"));
        sleep(10 * SECOND).await;
        assert_eq!(breaker.state(Instant::now().into_std()), BreakerState::HalfOpen);
        assert_eq!((call(trial).await, breaker.state(Instant::now().into_std())), (trial, state));
    }
}

#[test]
fn a_late_result_decides_nothing_and_a_lost_trial_is_replaced() {
    let (breaker, start) = (Breaker::new(1, 10 * SECOND), std::time::Instant::now());
    let (slow, failing) = (breaker.admit(start).unwrap(), breaker.admit(start).unwrap());
    breaker.record(failing, false, start);
    breaker.record(slow, true, start);
    assert_eq!(breaker.admit(start + 4 * SECOND).unwrap_err().retry_after, 6 * SECOND);

    drop(breaker.admit(start + 10 * SECOND).unwrap());
    assert!(breaker.admit(start + 11 * SECOND).is_err());
    assert!(breaker.admit(start + 20 * SECOND).is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_policys_timeouts_open_the_breaker_inside_it() {
    let breaker = Breaker::new(2, 60 * SECOND);
    let result = steady().run(1, || breaker.call(pending::<Result<_, Verdict>>(), |_| Ok("fallback"))).await;
    assert_eq!(result, Ok("fallback"));
}
