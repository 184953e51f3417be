//! Finds the trouble that holds most of the lag, and the cause that explains most of that trouble.

use super::locate;
use crate::causes::{Cause, Fit};
use crate::findings::Diagnosis;
use crate::signs::Signs;
use crate::vocabulary::{Place, Stage};

pub(crate) fn diagnose(signs: Signs) -> Diagnosis {
    among(&Cause::ALL, signs)
}

/// The order of `causes` changes nothing.
pub(super) fn among(causes: &[Cause], signs: Signs) -> Diagnosis {
    let is_visible = |fit: &Fit| locate::is_visible(fit.place.unwrap_or(Place::Replay), &signs);
    let fitting =
        causes.iter().filter_map(|&cause| Some((cause, (cause.rule().fit)(&signs).filter(is_visible)?)));
    let mut fits = Vec::from_iter(fitting);
    let all = fits.clone();
    fits.retain(|(cause, fit)| {
        !all.iter().any(|(other, its)| other.rule().refines.contains(cause) && covers(*its, *fit))
    });
    fits.sort_by(|(one, its), (other, theirs)| {
        theirs.share.total_cmp(&its.share).then(one.word().cmp(other.word()))
    });

    let troubles = locate::troubles(&signs).into_iter().chain(fits.iter().filter_map(|(_, fit)| fit.place));
    let place = troubles.max_by_key(|place| (locate::weight(*place, &signs), *place));
    let root = fits.iter().find(|(_, fit)| place.is_some() && fit.place == place).copied();
    let (cause, doubt) = match (root, place) {
        (Some((cause, _)), _) => (cause, None),
        (None, Some(_)) => (Cause::Unknown, None),
        (None, None) => {
            locate::prove_health(&signs).map_or_else(|doubt| (Cause::Unknown, Some(doubt)), |it| (it, None))
        }
    };
    let stage: Stage = root.and_then(|(_, fit)| fit.stage).unwrap_or(cause.rule().stage);
    let also =
        fits.iter().map(|(other, _)| *other).filter(|other| *other != cause && other.is_trouble()).collect();
    let exit = signs.exit.as_ref().and_then(|exit| exit.ending);
    Diagnosis { cause, stage, place, doubt, also, exit, ongoing: true, seconds: 0.0, signs }
}

/// Whether a cause that fits in the first way takes the place of one that it refines, and that fits in the second.
fn covers(finer: Fit, coarser: Fit) -> bool {
    finer.place.is_some_and(|place| coarser.place.map_or(place != Place::Beside, |its| its == place))
}
