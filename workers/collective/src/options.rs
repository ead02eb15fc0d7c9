//! Making a [`Config`] from options, `WIRESUM_*` variables and a launcher, in that order.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use wiresum_netio::key_file_or_variable;

use crate::config::{SOURCE_VARIABLE, check_count};
use crate::launcher::{Env, Launcher, process_env};
use crate::{Config, Error, Protocol, Transport, UnknownName, parse_timeout};

/// The parts of a [`Config`] that the user gave explicitly.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    pub switch: Option<String>,
    pub job: Option<String>,
    pub rank: Option<usize>,
    pub world_size: Option<usize>,
    pub transport: Option<Transport>,
    pub protocol: Option<Protocol>,
    pub controller: Option<String>,
    pub interface: Option<String>,
    pub source_address: Option<Ipv4Addr>,
    /// One line, which is split as a shell would.
    pub eal_args: Option<String>,
    pub gateway: Option<Ipv4Addr>,
    pub vlan: Option<u16>,
    pub channels: Option<usize>,
    pub threads: Option<usize>,
    pub timeout: Option<Duration>,
    pub key_file: Option<PathBuf>,
}

impl Config {
    /// Reads the `WIRESUM_*` variables and those of a launcher, as [`Options::resolve`] does.
    pub fn from_env() -> Result<Config, Error> {
        let unset = || {
            Error::usage(
                "WIRESUM_SWITCH is not set; set it, or start this program with `wiresum run`",
            )
        };
        Options::default().resolve()?.ok_or_else(unset)
    }
}

impl Options {
    /// Fills the gaps from `WIRESUM_SWITCH`, `_JOB`, `_RANK`, `_WORLD_SIZE`, `_TRANSPORT`, `_IFACE`,
    /// `_PROTOCOL`, `_CONTROLLER`, `_SOURCE_ADDRESS`, `_CHANNELS`, `_THREADS`, `_TIMEOUT` and
    /// `_KEY_FILE`, for the `dpdk` transport
    /// also `_EAL_ARGS`, `_GATEWAY` and `_VLAN`, and then from `mpirun`, `srun` or
    /// `torchrun`. An empty variable counts as unset, except that an empty
    /// `WIRESUM_KEY_FILE` is an error.
    ///
    /// `None` means that no switch is named and this process is the only rank.
    pub fn resolve(self) -> Result<Option<Config>, Error> {
        let Some(mut config) = self.resolve_in(&process_env)? else {
            return Ok(None);
        };
        config.key_file = key_file_or_variable(config.key_file).map_err(Error::usage)?;
        Ok(Some(config))
    }

    fn resolve_in(self, env: Env) -> Result<Option<Config>, Error> {
        let launcher = Launcher::detect(env);
        let rank = number(env, self.rank, "WIRESUM_RANK", launcher.map(|l| l.rank))?;
        let world_size = number(
            env,
            self.world_size,
            "WIRESUM_WORLD_SIZE",
            launcher.map(|l| l.world_size),
        )?;
        let Some(switch) = self.switch.or_else(|| env("WIRESUM_SWITCH")) else {
            return match (rank.unwrap_or(0), world_size.unwrap_or(1)) {
                (0, 1) => Ok(None),
                _ => Err(missing(
                    "a job of several ranks",
                    "--switch",
                    "WIRESUM_SWITCH",
                )),
            };
        };
        let on_a_switch = "a job on a switch";
        let world_size =
            world_size.ok_or_else(|| missing(on_a_switch, "--world-size", "WIRESUM_WORLD_SIZE"))?;
        let rank = rank.or((world_size == 1).then_some(0));
        let rank = rank.ok_or_else(|| missing(on_a_switch, "--rank", "WIRESUM_RANK"))?;
        let transport: Transport =
            given(env, self.transport, "WIRESUM_TRANSPORT", parse_name)?.unwrap_or_default();
        let protocol = given(env, self.protocol, "WIRESUM_PROTOCOL", parse_name)?;
        let protocol = protocol.unwrap_or(transport.default_protocol());
        let is_switchml = protocol == Protocol::SwitchMl;
        let is_tofino = protocol.is_tofino_program();
        let job = self
            .job
            .or_else(|| env("WIRESUM_JOB"))
            .or_else(|| launcher?.job_name(env))
            .or_else(|| is_tofino.then(|| protocol.to_string()));
        let job = job.ok_or_else(|| missing(on_a_switch, "--job", "WIRESUM_JOB"))?;

        let mut config = Config::new(&switch, &job, rank, world_size);
        config.transport = transport;
        config.timeout =
            given(env, self.timeout, "WIRESUM_TIMEOUT", parse_timeout)?.unwrap_or(config.timeout);
        let channels = number(env, self.channels, "WIRESUM_CHANNELS", None)?;
        config.channels = channels.map(|it| check_count("channels", it)).transpose()?;
        config.threads = number(env, self.threads, "WIRESUM_THREADS", None)?.unwrap_or(1);
        config.protocol = protocol;
        config.controller = self
            .controller
            .or_else(|| env("WIRESUM_CONTROLLER").filter(|_| is_tofino));
        if is_switchml {
            // That process's UDP port is then a lock, which keeps the groups of a launch from
            // taking the switch from each other.
            let in_launch = number(env, None, "WIRESUM_RANK", launcher.map(|l| l.rank))?;
            let launched = number(
                env,
                None,
                "WIRESUM_WORLD_SIZE",
                launcher.map(|l| l.world_size),
            )?;
            // A larger group is made of several launches.
            let in_launch = in_launch.filter(|_| launched.is_some_and(|size| world_size <= size));
            if let Some(in_launch) = in_launch.filter(|&it| (it == 0) != (rank == 0)) {
                return Err(Error::usage(format!(
                    "switchml has one job at a time, so a group's rank 0 must be the launch's; \
                     this is rank {rank} of the group and rank {in_launch} of the launch"
                )));
            }
        }
        config.source_address = given(env, self.source_address, SOURCE_VARIABLE, parse_address)?;
        let is_dpdk = config.transport == Transport::Dpdk;
        let dpdk_env = |name: &str| env(name).filter(|_| is_dpdk);
        let eal_args = self.eal_args.or_else(|| dpdk_env("WIRESUM_EAL_ARGS"));
        config.eal_args = shlex::split(&eal_args.unwrap_or_default()).ok_or_else(|| {
            Error::usage("--eal-args or WIRESUM_EAL_ARGS has a quote that is not closed")
        })?;
        config.gateway = given(&dpdk_env, self.gateway, "WIRESUM_GATEWAY", parse_address)?;
        config.vlan = given(&dpdk_env, self.vlan, "WIRESUM_VLAN", |text| {
            let bad = |_| Error::usage(format!("{text:?} is not a number from 1 to 4094"));
            text.parse().map_err(bad)
        })?;
        config.interface = self.interface.or_else(|| env("WIRESUM_IFACE"));
        config.key_file = self.key_file;
        config.check()?;
        Ok(Some(config))
    }
}

fn parse_name<T: FromStr<Err = UnknownName>>(name: &str) -> Result<T, Error> {
    Ok(name.parse()?)
}

fn parse_address(text: &str) -> Result<Ipv4Addr, Error> {
    let bad = |_| Error::usage(format!("{text:?} is not an IPv4 address"));
    text.parse().map_err(bad)
}

fn missing(what: &str, option: &str, variable: &str) -> Error {
    Error::usage(format!("{what} needs {option} or {variable}"))
}

/// The option if there is one, or else the variable.
fn given<T>(
    env: Env,
    option: Option<T>,
    variable: &str,
    parse: fn(&str) -> Result<T, Error>,
) -> Result<Option<T>, Error> {
    match (option, env(variable)) {
        (None, Some(text)) => parse(&text)
            .map(Some)
            .map_err(|error| Error::usage(format!("{variable}: {error}"))),
        (option, _) => Ok(option),
    }
}

fn number(
    env: Env,
    option: Option<usize>,
    ours: &str,
    launchers: Option<&str>,
) -> Result<Option<usize>, Error> {
    let parse = |text: &str| {
        text.trim()
            .parse()
            .map_err(|_| Error::usage(format!("{text:?} is not a whole number")))
    };
    [ours]
        .into_iter()
        .chain(launchers)
        .try_fold(option, |known, variable| given(env, known, variable, parse))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn env(variables: &str) -> impl Fn(&str) -> Option<String> {
        move |name| {
            let mut pairs = variables
                .split_whitespace()
                .filter_map(|it| it.split_once('='));
            Some(pairs.rfind(|(key, _)| *key == name)?.1.to_owned())
        }
    }

    fn resolve(options: Options, variables: &str) -> Result<Option<Config>, Error> {
        options.resolve_in(&env(variables))
    }

    fn identity(variables: &str) -> wiresum_protocol::JobIdentity {
        config(variables).identity_in(&env(variables))
    }

    fn config(variables: &str) -> Config {
        resolve(
            Options::default(),
            &format!("WIRESUM_SWITCH=s:1 {variables}"),
        )
        .unwrap()
        .unwrap()
    }

    const MPIRUN: &str = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 PMIX_NAMESPACE=7";
    const SRUN: &str = "SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=5 SLURM_JOB_ID=9 SLURM_STEP_ID=0";
    const TORCHRUN: &str =
        "RANK=3 WORLD_SIZE=6 TORCHELASTIC_RUN_ID=none MASTER_ADDR=a MASTER_PORT=1";

    #[test]
    fn options_beat_variables_and_variables_beat_the_launcher() {
        let variables = format!(
            "{MPIRUN} WIRESUM_SWITCH=s:1 WIRESUM_RANK=2 WIRESUM_JOB=x WIRESUM_TIMEOUT=1.5 WIRESUM_TRANSPORT=afxdp"
        );
        let options = Options {
            job: Some("y".into()),
            ..Options::default()
        };
        let mut expected = Config::new("s:1", "y", 2, 4);
        expected.timeout = Duration::from_millis(1500);
        expected.transport = Transport::AfXdp;
        assert_eq!(resolve(options, &variables).unwrap(), Some(expected));
    }

    #[test]
    fn dpdks_variables_count_only_for_that_transport_and_its_options_need_it() {
        let variables = format!(
            "{MPIRUN} WIRESUM_EAL_ARGS='-a'3b:00.0 WIRESUM_GATEWAY=10.0.0.9 WIRESUM_VLAN=7"
        );
        let of_dpdk = |config: Config| (config.eal_args, config.gateway, config.vlan);
        assert_eq!(of_dpdk(config(&variables)), (vec![], None, None));
        assert_eq!(
            of_dpdk(config(&format!("{variables} WIRESUM_TRANSPORT=dpdk"))),
            (
                vec!["-a3b:00.0".into()],
                Some([10, 0, 0, 9].into()),
                Some(7)
            )
        );
        let options = Options {
            vlan: Some(7),
            ..Options::default()
        };
        let error = resolve(options, &format!("{MPIRUN} WIRESUM_SWITCH=s:1")).unwrap_err();
        assert_eq!(
            error.to_string(),
            "--vlan is for the dpdk transport, not udp"
        );
    }

    #[test]
    fn the_innermost_launcher_gives_rank_and_size() {
        let place = |variables: &[&str]| {
            let config = config(&variables.join(" "));
            (config.rank, config.world_size)
        };
        assert_eq!(place(&[SRUN]), (2, 5));
        assert_eq!(place(&[SRUN, "PMI_RANK=0 PMI_SIZE=2"]), (0, 2));
        assert_eq!(place(&[SRUN, MPIRUN]), (1, 4));
        assert_eq!(place(&[SRUN, MPIRUN, TORCHRUN]), (3, 6));
    }

    #[test]
    fn ranks_of_one_launch_share_a_name_and_other_launches_do_not() {
        let cases = [
            (
                MPIRUN,
                "OMPI_COMM_WORLD_RANK=0",
                "OMPI_MCA_orte_precondition_transports=k",
            ),
            (SRUN, "SLURM_PROCID=0", "SLURM_STEP_ID=1"),
            (TORCHRUN, "RANK=0", "MASTER_PORT=2"),
        ];
        for (launch, other_rank, other_launch) in cases {
            assert_eq!(
                config(launch).job,
                config(&format!("{launch} {other_rank}")).job
            );
            assert_ne!(
                config(launch).job,
                config(&format!("{launch} {other_launch}")).job
            );
        }
    }

    #[test]
    fn a_named_job_is_of_its_launch_if_it_has_the_launchs_size() {
        let launch = |variables: String| identity(&format!("WIRESUM_JOB=a {variables}")).launch;
        assert_eq!(
            launch(SRUN.into()),
            launch(format!("{SRUN} WIRESUM_RANK=0"))
        );
        assert_ne!(
            launch(SRUN.into()),
            launch(format!("{SRUN} SLURM_STEP_ID=1"))
        );
        assert_ne!(
            launch(TORCHRUN.into()),
            launch(format!("{TORCHRUN} MASTER_ADDR=b"))
        );
        assert_eq!(launch(format!("{SRUN} WIRESUM_WORLD_SIZE=5")), 0);
        let by_hand = |size| {
            Config::new("s:1", "a", 0, size)
                .identity_in(&env(SRUN))
                .launch
        };
        assert_eq!([by_hand(5), by_hand(6)], [launch(SRUN.into()), 0]);
    }

    #[test]
    fn the_ranks_of_sudo_mpirun_have_one_user_on_all_hosts() {
        if !wiresum_testkit::privileged() {
            return;
        }
        let user = |variables: &str, size| {
            let variables = format!("{variables} SUDO_USER=alice");
            let config = Config::new("s:1", "a", 0, size);
            config.identity_in(&env(&variables)).user
        };
        // Also in a job of only some of them.
        assert!((1..9).all(|size| user(MPIRUN, size) == "root"));
        assert_eq!(user("", 2), "alice");
        assert_eq!(identity(&format!("{MPIRUN} WIRESUM_USER=bob")).user, "bob");
    }

    #[test]
    fn two_default_torchruns_on_one_host_name_differ_by_their_agents_folders() {
        let identity = |folder: &str, rank: usize| {
            let file = format!("/tmp/torchelastic_{folder}/none_x/attempt_0/{rank}/error.json");
            let own = format!("LOCAL_WORLD_SIZE=6 RANK={rank} TORCHELASTIC_ERROR_FILE={file}");
            identity(&format!("{TORCHRUN} {own}"))
        };
        assert_eq!(identity("a", 0), identity("a", 1));
        assert_ne!(identity("a", 0).name, identity("b", 0).name);
        assert_ne!(identity("a", 0).launch, identity("b", 0).launch);
    }

    #[test]
    fn a_switchml_group_starts_at_its_launchs_rank_0_unless_it_spans_launches() {
        let as_rank_1_of_2 = |launched: usize| {
            let env = |name: &str| match name {
                "WIRESUM_SWITCH" => Some("s:1".to_owned()),
                "WIRESUM_RANK" => Some("0".to_owned()),
                "WIRESUM_WORLD_SIZE" => Some(launched.to_string()),
                _ => None,
            };
            let options = Options {
                rank: Some(1),
                world_size: Some(2),
                protocol: Some(Protocol::SwitchMl),
                ..Options::default()
            };
            options.resolve_in(&env)
        };
        assert_eq!(as_rank_1_of_2(1).unwrap().unwrap().rank, 1);
        assert!(as_rank_1_of_2(2).unwrap_err().is_usage());
    }

    #[test]
    fn mpitofino_resolves_for_the_benchmark_and_is_refused_to_a_group() {
        let rank = "WIRESUM_PROTOCOL=mpitofino WIRESUM_RANK=1 WIRESUM_WORLD_SIZE=2";
        let config = config(&format!(
            "{rank} WIRESUM_TRANSPORT=afxdp WIRESUM_CONTROLLER=c:2"
        ));
        assert_eq!(config.job, "mpitofino");
        assert_eq!(config.controller.as_deref(), Some("c:2"));
        let errors = [
            crate::Group::join(&config).err(),
            crate::Endpoint::open(&config).err(),
            resolve(Options::default(), &format!("{rank} WIRESUM_SWITCH=s:1")).err(),
        ];
        for error in errors.map(Option::unwrap) {
            assert!(error.is_usage(), "{error}");
            assert!(error.to_string().contains("cannot recover from loss"));
        }
    }

    #[test]
    fn a_batch_script_or_a_bare_rank_variable_is_no_launch() {
        for variables in [
            "",
            "SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=9",
            "RANK=1 WORLD_SIZE=2",
        ] {
            assert_eq!(resolve(Options::default(), variables).unwrap(), None);
        }
    }

    #[test]
    fn gaps_and_bad_values_are_named() {
        let whole = "WIRESUM_SWITCH=s:1 WIRESUM_JOB=j WIRESUM_RANK=1 WIRESUM_WORLD_SIZE=2";
        let dpdk = format!("{whole} WIRESUM_TRANSPORT=dpdk");
        let cases = [
            (MPIRUN.to_owned(), "needs --switch"),
            ("WIRESUM_SWITCH=s:1".to_owned(), "needs --world-size"),
            (
                "WIRESUM_SWITCH=s:1 PMI_RANK=0 PMI_SIZE=2".to_owned(),
                "needs --job",
            ),
            (format!("{whole} WIRESUM_RANK=two"), "WIRESUM_RANK: \"two\""),
            (format!("{whole} WIRESUM_RANK=2"), "rank 2 is not below"),
            (
                format!("{whole} WIRESUM_WORLD_SIZE=4097"),
                "1 to 4096 ranks",
            ),
            (format!("{whole} WIRESUM_CHANNELS=0"), "1 to 16 channels"),
            (format!("{whole} WIRESUM_THREADS=257"), "1 to 16 threads"),
            (format!("{whole} WIRESUM_TIMEOUT=nan"), "WIRESUM_TIMEOUT"),
            (format!("{whole} WIRESUM_TIMEOUT=0"), "from 0.1 s"),
            (format!("{whole} WIRESUM_SOURCE_ADDRESS=a"), "not an IPv4"),
            (format!("{dpdk} WIRESUM_VLAN=4095"), "from 1 to 4094"),
            (format!("{dpdk} WIRESUM_EAL_ARGS='-a"), "not closed"),
            (format!("{dpdk} WIRESUM_PROTOCOL=roce"), "cannot speak roce"),
        ];
        for (variables, expected) in cases {
            let error = resolve(Options::default(), &variables).unwrap_err();
            assert!(
                error.is_usage() && error.to_string().contains(expected),
                "{error}"
            );
        }
    }
}
