use std::ops::Range;

use evidence::Observation;
use proptest::prelude::*;

use super::*;
use crate::prefetch::samples::{IMAGE, Workload, workloads};

fn classifier(concurrency: usize, wal: bool) -> Classifier {
    let mut classifier = Classifier::new(Sizes::default());
    classifier
        .configure(&Settings { maintenance_io_concurrency: Some(concurrency as u32), ..Settings::default() });
    classifier.restart_wal(wal.then_some(Lsn(0)));
    classifier
}

/// Feeds it all but the calls at the `lost` positions, and takes what it decides.
fn feed(classifier: &mut Classifier, observations: &[Observation], lost: Range<usize>) -> Vec<Fate> {
    let mut fates = Vec::new();
    for (position, observation) in observations.iter().enumerate() {
        match observation {
            Observation::Reference(reference) if !classifier.wal_missing => classifier.reference(reference),
            Observation::Call(_) if lost.contains(&position) => classifier.gap(),
            Observation::Call(call) => classifier.call(call),
            _ => {}
        }
        fates.extend(std::iter::from_fn(|| classifier.decided()));
    }
    fates
}

fn classify(workload: &Workload, observations: &[Observation], lost: Range<usize>, wal: bool) -> Vec<Fate> {
    let mut classifier = classifier(workload.concurrency, wal);
    let mut fates = feed(&mut classifier, observations, lost);
    classifier.finish();
    fates.extend(std::iter::from_fn(|| classifier.decided()));
    fates
}

fn classes(fates: &[Fate]) -> Vec<Class> {
    fates.iter().map(|fate| fate.class).collect()
}

/// One image, and a change to the same block `distance` records later.
fn image_then_change(distance: u32, buffers: usize) -> Workload {
    let between = (1..distance).map(|number| (number, IMAGE, 100));
    Workload {
        records: [(0, IMAGE, 100)].into_iter().chain(between).chain([(0, 0, 100)]).collect(),
        concurrency: 4,
        buffers,
    }
}

#[test]
fn an_image_covers_a_call_only_until_it_is_replayed() {
    for (distance, class, wasted) in [(15, Class::FpiCovered, true), (40, Class::Used, false)] {
        let workload = image_then_change(distance, 16);
        let fates = classify(&workload, &workload.replay().observations, 0..0, true);
        assert_eq!(Vec::from_iter(fates.iter().map(|fate| (fate.class, fate.wasted))), [(class, wasted)]);
    }
}

#[test]
fn a_call_without_a_read_is_pending_until_replay_has_been_quiet() {
    let mut observations = image_then_change(40, 16).replay().observations;
    observations.pop();
    let (mut ended, mut quiet) = (classifier(4, true), classifier(4, true));
    for classifier in [&mut ended, &mut quiet] {
        assert_eq!(feed(classifier, &observations, 0..0), []);
        classifier.tick(Time(9 * SECOND));
        assert_eq!(classifier.decided(), None);
    }
    ended.finish();
    assert_eq!(ended.decided().map(|fate| (fate.class, fate.wasted)), Some((Class::Pending, false)));
    quiet.out_of_wal();
    quiet.tick(Time(2 * SECOND));
    assert_eq!(quiet.decided().map(|fate| (fate.class, fate.wasted)), Some((Class::Unused, true)));
}

#[test]
fn a_failed_call_and_one_on_an_unknown_file_get_no_blame() {
    let mut classifier = classifier(4, false);
    classifier.call(&Call {
        result: -9,
        ..crate::prefetch::samples::call(Operation::Prefetch, Object::Block(BlockId::default()), 0)
    });
    classifier.call(&crate::prefetch::samples::call(Operation::Prefetch, Object::Unknown { offset: 0 }, 1));
    let fates =
        Vec::from_iter(std::iter::from_fn(|| classifier.decided()).map(|fate| (fate.class, fate.redundant)));
    assert_eq!(fates, [(Class::Failed, false), (Class::Unknown, false)]);
}

proptest! {
    #![proptest_config(xtask::seeded(200))]

    #[test]
    fn each_call_gets_the_class_that_the_server_knows(workload in workloads(Just(usize::MAX))) {
        let replay = workload.replay();
        prop_assert_eq!(classes(&classify(&workload, &replay.observations, 0..0, true)), replay.classes);
    }

    #[test]
    fn under_eviction_each_served_read_makes_a_call_used(workload in workloads(1..100usize)) {
        let replay = workload.replay();
        let fates = classify(&workload, &replay.observations, 0..0, true);
        prop_assert_eq!(fates.len(), replay.classes.len());
        prop_assert!(fates.is_sorted_by_key(|fate| fate.call.start));
        prop_assert!(fates.iter().filter(|fate| fate.class == Class::Used).count() >= replay.served);
        prop_assert!(fates.iter().all(|fate| fate.class != Class::Unknown));
    }

    #[test]
    fn lost_events_make_calls_unknown_and_never_wrong(
        workload in workloads(Just(usize::MAX)), from in 0..900usize, length in 1..200usize,
    ) {
        let observations = workload.replay().observations;
        let whole = classify(&workload, &observations, 0..0, true);
        for fate in classify(&workload, &observations, from..from + length, true) {
            let truth = whole.iter().find(|truth| truth.call == fate.call).unwrap();
            prop_assert!(fate.class == truth.class || fate.class == Class::Unknown, "{:?} is {:?}", fate, truth.class);
            prop_assert!(!fate.redundant || truth.redundant);
        }
    }

    #[test]
    fn without_wal_only_used_calls_have_a_class(workload in workloads(Just(usize::MAX))) {
        let replay = workload.replay();
        let expected = replay.classes.iter().map(|&class| if class == Class::Used { class } else { Class::Unknown });
        prop_assert_eq!(classes(&classify(&workload, &replay.observations, 0..0, false)), Vec::from_iter(expected));
    }

    #[test]
    fn the_calls_held_are_bounded_by_the_window(workload in workloads(1..100usize), wal: bool) {
        let mut classifier = classifier(workload.concurrency, wal);
        for observation in workload.replay().observations {
            feed(&mut classifier, &[observation], 0..0);
            prop_assert!(classifier.open.len() <= 11 * workload.concurrency + 1);
        }
    }
}
