//! Partitions, privacy and rosters, each by itself.

use crate::random::seeded;
use crate::{Identity, Partition, Privacy, Roster};

/// The rows of each of 10 classes that each of 10 clients gets.
fn mixes(partition: &str, seed: u64) -> Vec<[usize; 10]> {
    let labels: Vec<f64> = (0..10_000).map(|row| f64::from(row / 1000)).collect();
    let clients = partition
        .parse::<Partition>()
        .unwrap()
        .assign(&labels, true, 10, seed)
        .unwrap();
    let mut counts = vec![[0; 10]; 10];
    clients
        .iter()
        .zip(labels)
        .for_each(|(&client, label)| counts[usize::from(client)][label as usize] += 1);
    counts
}

#[test]
fn iid_clients_have_equal_shares_of_every_label_even_of_a_sorted_file() {
    for mix in mixes("iid", 0) {
        assert_eq!(mix.iter().sum::<usize>(), 1000);
        assert!(mix.iter().all(|count| (60..140).contains(count)), "{mix:?}");
    }
    assert_ne!(mixes("iid", 0), mixes("iid", 1));
}

#[test]
fn a_client_with_two_shards_has_at_most_two_labels() {
    for mix in mixes("shards:2", 0) {
        assert_eq!(mix.iter().sum::<usize>(), 1000);
        assert!(
            mix.iter().filter(|&&count| count > 0).count() <= 2,
            "{mix:?}"
        );
    }
}

#[test]
fn dirichlet_shares_have_the_variance_of_that_distribution_and_no_client_is_empty() {
    for alpha in [1e-6, 0.1, 1.0, 10.0] {
        let draws: Vec<_> = (0..30)
            .flat_map(|seed| mixes(&format!("dirichlet:{alpha}"), seed))
            .collect();
        assert!(draws.iter().all(|mix| mix.iter().sum::<usize>() > 0));
        let squares = draws
            .iter()
            .flatten()
            .map(|&count| (count as f64 / 1000.0 - 0.1).powi(2));
        let ratio = squares.sum::<f64>() / 3000.0 / (0.09 / (10.0 * alpha + 1.0));
        assert!((0.9..1.1).contains(&ratio), "{alpha}: {ratio}");
    }
}

#[test]
fn epsilon_is_that_of_a_published_accountant() {
    // From Google's dp-accounting 0.6.0: its PLD accountant, and for the last row
    // `get_epsilon_gaussian`.
    let rows = [
        (1.0, 1, 1e-5, 4.377178),
        (1.0, 20, 1e-5, 28.373474),
        (5.0, 100, 1e-6, 10.997151),
        (0.5, 10, 1e-3, 38.732877),
        (20.0, 3, 1e-5, 0.291271),
        (0.8, 1000, 1e-9, 1017.403257),
    ];
    for (noise, rounds, delta, published) in rows {
        let ours = Privacy {
            clip: 1.0,
            noise,
            delta,
        }
        .epsilon(rounds);
        assert!((ours - published).abs() < 1e-5, "{ours} is not {published}");
    }
}

#[test]
fn an_update_is_clipped_and_a_threshold_of_them_has_all_the_noise() {
    let (privacy, mut rng) = (
        Privacy {
            clip: 2.0,
            noise: 1e-3,
            delta: 1e-5,
        },
        seeded("test", &[]),
    );
    let (mut long, mut short) = ([30.0, -40.0], [0.3, -0.4]);
    assert!(
        privacy.clip_and_add_noise(&mut long, 100, &mut rng)
            && !privacy.clip_and_add_noise(&mut short, 100, &mut rng)
    );
    assert!((long[0] - 1.2).abs() + (long[1] + 1.6).abs() + (short[0] - 0.3).abs() < 0.01);

    let mut sum = vec![0.0; 20_000];
    for _ in 0..4 {
        let mut update = vec![0.0; sum.len()];
        Privacy {
            noise: 1.5,
            ..privacy
        }
        .clip_and_add_noise(&mut update, 4, &mut rng);
        sum.iter_mut()
            .zip(update)
            .for_each(|(sum, value)| *sum += value);
    }
    let deviation = (sum.iter().map(|value| value * value).sum::<f32>() / 20_000.0).sqrt();
    assert!((deviation - 3.0).abs() < 0.06, "{deviation}");
}

#[test]
fn a_roster_is_read_as_people_save_it_and_a_slip_is_named_by_line() {
    let [a, b] = ["a", "b"].map(|name| Identity::generate(name).unwrap().roster_line());
    let typed = format!(
        "\u{feff}# ours\r\n\r\n  {}\t# first\r\n{a}{}",
        a.trim().replace(' ', "\t"),
        b.trim()
    );
    assert_eq!(Roster::parse(typed.as_bytes()).unwrap().clients(), 2);
    let cases = [
        (
            format!("{a}{}", b.replacen('b', "a", 1)),
            "line 2: it shares its name or key with a",
        ),
        (
            format!("{a}{}", a.replacen('a', "b", 1)),
            "line 2: it shares its name or key with a",
        ),
        ("a 123\n".into(), "line 1: a key has 64"),
        (
            "wiresum-identity 1 a 00\n".into(),
            "line 1: this is a secret key",
        ),
        ("# none\n".into(), "it lists nobody"),
    ];
    for (text, problem) in cases {
        assert!(
            Roster::parse(text.as_bytes())
                .unwrap_err()
                .starts_with(problem),
            "{text}"
        );
    }
}
