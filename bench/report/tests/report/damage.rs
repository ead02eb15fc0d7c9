//! Files that are cut or damaged.

use wiresum_report::Error;

use crate::harness::report;
use crate::samples::*;

#[test]
fn a_file_that_is_cut_anywhere_is_refused_or_has_no_wrong_time() {
    for text in [OSU, NCCL, IMB, ALLREDUCE] {
        let whole = report(text).unwrap().rows();
        for cut in (0..text.len()).filter(|cut| text == OSU || cut % 7 == 0) {
            match report(&text[..cut]) {
                // Nothing marks the end of OSU's table.
                Ok(part) if text == OSU => assert!(whole.starts_with(&part.rows()), "at {cut}"),
                Ok(part) => assert_eq!(part.rows(), whole, "at {cut}"),
                Err(error) => assert!(matches!(error, Error::Input { .. }), "{error}"),
            }
        }
    }
}

#[test]
fn damaged_files_never_panic() {
    let mut random = fastrand::Rng::with_seed(6);
    let tokens = [
        "0",
        "-1",
        "1e308",
        "1e-308",
        "18446744073709551615",
        "",
        "\n",
        "\"",
        "é",
    ];
    let mut drawn = 0;
    for (_, text) in ALL.into_iter().cycle().take(900) {
        let mut words = Vec::from_iter(text.split_inclusive([' ', ',', '\n']).map(String::from));
        let long = Vec::from_iter(words.iter_mut().filter(|it| it.len() > 1));
        let word = random.choice(long).unwrap();
        word.replace_range(..word.len() - 1, random.choice(tokens).unwrap());
        if let Ok(report) = report(&words.concat()) {
            assert!(!report.page.contains("NaN"));
            drawn += 1;
        }
    }
    assert!(drawn > 100);
}
