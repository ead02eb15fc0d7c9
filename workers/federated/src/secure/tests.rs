//! Clients against a coordinator that lies.

use wiresum_trainer::Family;

use super::*;
use crate::bytes::Hex;
use crate::config::{ClientId, Columns, Configuration, DatasetInfo};

use crate::protocol::{Aggregation, Task};
use crate::{Identity, TrainingPlan};

const ALL: &[u8] = &[0, 1, 2, 3, 4];

/// Five clients, with a threshold of three, who have shared their keys.
struct Round {
    maskers: Vec<Masker>,
    bundles: Vec<(ClientId, ShareBundle)>,
    words: Vec<Vec<i32>>,
    /// The set that each client last vouched for, and its tags.
    tags: Vec<(Vec<u8>, Vec<Tag>)>,
}

fn federation() -> (Configuration, Vec<Keyring>, Aggregation) {
    let identities: Vec<_> = ALL
        .iter()
        .map(|client| Identity::generate(&client.to_string()).unwrap())
        .collect();
    let (parties, keyrings): (Vec<_>, Vec<_>) = identities
        .iter()
        .map(|own| (own.party(), Keyring::new(own)))
        .unzip();
    let info = DatasetInfo {
        rows: 1,
        columns: Columns::of(&wiresum_data::Schema::new(1), true),
        labels: Vec::new(),
    };
    let plan = TrainingPlan {
        secure: true,
        ..TrainingPlan::new(Family::Linear, 5, 1)
    };
    let config = Configuration::draft(&plan, parties.iter().map(|party| (party, &info))).unwrap();
    let public_keys = keyrings.iter().map(|keyring| keyring.public_key).collect();
    let sum = Aggregation {
        serial: 1,
        task: Task::Score,
        selected: config.ids().collect(),
        public_keys,
    };
    (config, keyrings, sum)
}

impl Round {
    /// `model` gives what each client is told the model is.
    fn new(model: impl Fn(u8) -> u8) -> Round {
        let (config, mut keyrings, sum) = federation();
        let start = |(id, keyring): (ClientId, _)| {
            let (masker, bundles) = Masker::start(
                keyring,
                &config,
                id,
                &sum.selected,
                &sum.public_keys,
                Hex([model(id.0); 32]),
            )
            .unwrap();
            (masker, (id, bundles))
        };
        let (maskers, bundles) = config.ids().zip(&mut keyrings).map(start).unzip();
        let words = ALL.iter().map(|&client| vec![1 << client; 3000]).collect();
        Round {
            maskers,
            bundles,
            words,
            tags: vec![Default::default(); 5],
        }
    }

    fn mask(&mut self, client: usize, sharers: &[u8]) -> Result<(), AbortReason> {
        let share = |&from: &u8| {
            self.bundles[usize::from(from)]
                .1
                .share(ClientId(from), client)
        };
        let shares: Vec<_> = sharers.iter().map(share).collect();
        self.tags[client] = (
            sharers.into(),
            self.maskers[client].mask(&shares, &mut self.words[client])?,
        );
        Ok(())
    }

    /// The tags that the `makers` have for `client`, or for someone else if they have none.
    fn tags_for(&self, client: usize, makers: &[u8]) -> Vec<(ClientId, Tag)> {
        let tag = |&from: &u8| {
            let (set, tags) = &self.tags[usize::from(from)];
            (
                ClientId(from),
                tags[set
                    .iter()
                    .position(|&id| usize::from(id) == client)
                    .unwrap_or(0)],
            )
        };
        makers.iter().map(tag).collect()
    }

    /// Tells each client its own set of survivors.
    fn confirm(&mut self, told: &[(usize, &[u8])]) -> Result<(), AbortReason> {
        let tags: Vec<_> = told
            .iter()
            .map(|&(client, survivors)| self.tags_for(client, survivors))
            .collect();
        for (&(client, survivors), tags) in told.iter().zip(tags) {
            self.tags[client] = (survivors.into(), self.maskers[client].confirm(&tags)?);
        }
        Ok(())
    }

    fn reveal(&mut self, client: usize, confirmers: &[u8]) -> Result<Vec<Share>, AbortReason> {
        let tags = self.tags_for(client, confirmers);
        self.maskers[client].reveal(&tags)
    }

    fn masked() -> Round {
        let mut round = Round::new(|_| 0);
        (0..5).for_each(|client| round.mask(client, ALL).unwrap());
        round
    }
}

#[test]
fn the_survivors_sum_comes_out_but_not_from_too_few_shares_or_a_wrong_one() {
    let (mut round, survivors) = (Round::masked(), &ALL[..4]);
    round
        .confirm(&[(0, survivors), (1, survivors), (3, survivors)])
        .unwrap();
    let mut revealed = [0, 1, 3].map(|client| (client, round.reveal(client, &[0, 1, 3]).unwrap()));
    let recover = |revealed: &[(usize, Vec<Share>)]| {
        let mut sum = vec![0; 3000];
        round.words[..4]
            .iter()
            .for_each(|words| crate::learning::accumulate(&mut sum, words));
        unmask(
            &mut sum,
            &Hex([0; 32]),
            &round.bundles,
            &[0, 1, 2, 3].map(ClientId),
            revealed,
        )
        .map(|()| sum)
    };
    assert_eq!(recover(&revealed), Some(vec![15; 3000]));
    assert_eq!(recover(&revealed[..2]), None);
    revealed[0].1[4].0[9] ^= 1;
    assert_eq!(recover(&revealed), None);
}

#[test]
fn below_the_threshold_a_client_masks_confirms_and_reveals_nothing() {
    assert!(
        Round::new(|_| 0)
            .mask(0, &[0, 1])
            .unwrap_err()
            .contains("the threshold is 3")
    );
    assert!(
        Round::masked()
            .confirm(&[(0, &[0, 1])])
            .unwrap_err()
            .contains("the threshold is 3")
    );
    let mut round = Round::masked();
    round.confirm(&[(0, ALL), (1, ALL), (2, ALL)]).unwrap();
    assert!(
        round
            .reveal(0, &[0, 1])
            .unwrap_err()
            .contains("the threshold is 3")
    );
    assert!(
        round
            .reveal(1, &[0, 1, 1])
            .unwrap_err()
            .contains("malformed")
    );
}

#[test]
fn a_client_answers_once_so_it_never_gives_both_shares_of_another() {
    let mut round = Round::masked();
    let without_4 = round.tags_for(0, &ALL[..4]);
    round.confirm(&[(0, ALL), (1, ALL), (2, ALL)]).unwrap();
    round.reveal(0, &[0, 1, 2]).unwrap();
    assert!(round.maskers[0].confirm(&without_4).is_err());
    assert!(round.reveal(0, &[0, 1, 2]).is_err());
}

#[test]
fn clients_who_were_told_of_different_survivors_reveal_nothing() {
    let mut round = Round::masked();
    round
        .confirm(&[(0, ALL), (1, ALL), (2, &ALL[..4]), (3, &ALL[..4])])
        .unwrap();
    assert!(
        round
            .reveal(0, &[0, 1, 2])
            .unwrap_err()
            .contains("was told of other clients")
    );
    assert!(
        round
            .reveal(3, &[1, 2, 3])
            .unwrap_err()
            .contains("was told of other clients")
    );
}

#[test]
fn a_client_that_was_paired_only_with_the_dropped_is_not_unmasked() {
    let mut round = Round::new(|_| 0);
    round.mask(0, &[0, 3, 4]).unwrap();
    (1..3).for_each(|client| round.mask(client, ALL).unwrap());
    assert!(
        round
            .confirm(&[(1, &[0, 1, 2])])
            .unwrap_err()
            .contains("client 0 was told of other clients")
    );
}

#[test]
fn a_client_that_was_given_another_model_or_a_changed_key_masks_nothing() {
    assert!(
        Round::new(|client| (client == 2).into())
            .mask(2, ALL)
            .unwrap_err()
            .contains("another sum")
    );
    let mut round = Round::new(|_| 0);
    round.bundles[1].1.key = round.bundles[3].1.key;
    assert!(
        round
            .mask(0, ALL)
            .unwrap_err()
            .contains("client 1 were forged")
    );
    assert_eq!(round.words[0], [1; 3000]);
}

#[test]
fn a_public_key_that_its_client_did_not_sign_is_refused() {
    let (config, mut keyrings, mut sum) = federation();
    sum.public_keys[3] = Keyring::new(&Identity::generate("3").unwrap()).public_key;
    let refusal = Masker::start(
        &mut keyrings[0],
        &config,
        ClientId(0),
        &sum.selected,
        &sum.public_keys,
        Hex([0; 32]),
    )
    .err();
    assert_eq!(refusal.unwrap(), "the key given for 3 is not its own");
}

#[test]
fn a_client_that_copies_the_key_of_another_does_not_share_its_cipher() {
    let [own, honest, copier] = ["0", "1", "2"].map(|name| Identity::generate(name).unwrap());
    let (mut keyring, public_key) = (Keyring::new(&own), Keyring::new(&honest).public_key);
    let holders = [
        (1, &honest, public_key),
        (2, &copier, SignedKey::new(public_key.key, &copier)),
    ];
    let [first, second] = holders.map(|(id, holder, public_key)| {
        let pair = keyring.pair(
            [ClientId(0), ClientId(id)],
            &holder.party(),
            &public_key,
            &Hex([0; 32]),
        );
        (pair.unwrap()).seal::<48>(keys::Topic::Shares, ClientId(0), &[], &[0; 32])
    });
    assert_ne!(first.0[..32], second.0[..32]);
}

#[test]
fn key_agreement_is_x25519_and_refuses_weak_keys() {
    use x25519_dalek::{PublicKey, StaticSecret};
    for byte in 0..20 {
        let [own, other] = [byte, !byte].map(|byte| StaticSecret::from([byte; 32]));
        let public = PublicKey::from(&other);
        let expected = own.diffie_hellman(&public).to_bytes();
        assert_eq!(keys::agree(&own, &Hex(public.to_bytes())), Some(expected));
        // Points of order 2 and 4, and one of the twist.
        for u in 0..3 {
            let weak = Hex(std::array::from_fn(|i| if i == 0 { u } else { 0 }));
            assert_eq!(keys::agree(&own, &weak), None);
        }
    }
}
