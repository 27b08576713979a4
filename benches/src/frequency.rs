//! Counts the rows, out of 100,000, whose flag is set at both of two parties. Compares Strongroom,
//! with and without a card, against textbook Paillier on phe and against MPyC.
//!
//! phe is timed on a sample of the rows. `STRONGROOM_PHE_ROWS=100000` times it on all of them.

use crate::runner::compute_median;
use std::array::from_fn;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Instant;
use strongroom_paillier::{Circle, Lines, Side, in_process};
use strongroom_tests::{CommandRun, TestJob, TextTable, get_repository_root};

const ROW_COUNT: usize = 100_000;
const PHE_SAMPLE_ROW_COUNT: usize = 2_000;
const RUN_COUNT: usize = 5;

const CONTRACT: &str = r#"
name = "frequency"
parties = ["alice", "bob"]
align = "shared_list"
tables.a = { from = ["alice"], columns = { id = "int not null", flag = "boolean not null" }, unique = "id" }
tables.b = { from = ["bob"], columns = { id = "int not null", flag = "boolean not null" }, unique = "id" }
"#;

const SQL: &str = "SELECT COUNT(*) AS count FROM a JOIN b USING (id) WHERE a.flag AND b.flag";

/// `cpu` is the sum over all parties.
#[derive(Clone, Copy)]
struct ElapsedSeconds {
    wall: f64,
    cpu: f64,
}

/// Alice's and Bob's flags, and a job that has the same flags as CSV files.
struct FrequencyInput {
    bits: [Vec<bool>; 2],
    job: TestJob,
}

/// `program` is the path of the `strongroom` executable.
pub fn run_frequency_benchmark(program: &str) {
    let sample_row_count = std::env::var("STRONGROOM_PHE_ROWS")
        .map_or(Some(PHE_SAMPLE_ROW_COUNT), |text| text.parse().ok());
    let sample_row_count = sample_row_count.filter(|row_count| (1..=ROW_COUNT).contains(row_count));
    let sample_row_count =
        sample_row_count.unwrap_or_else(|| panic!("STRONGROOM_PHE_ROWS must be 1 to {ROW_COUNT}"));
    let input = FrequencyInput::generate();
    let textbook = input.time_phe(sample_row_count);

    println!("| {ROW_COUNT} rows | wall | CPU | times faster than `phe`, by wall | by CPU |");
    println!("|---|---|---|---|---|");
    let print_row = |name: &str, ElapsedSeconds { wall, cpu }| {
        let by_wall = textbook.wall / wall;
        let by_cpu = textbook.cpu / cpu;
        println!("| {name} | {wall:.2} s | {cpu:.2} s | {by_wall:.0} | {by_cpu:.0} |");
    };
    let scaled = if sample_row_count < ROW_COUNT {
        &format!(", scaled from {sample_row_count} rows")
    } else {
        ""
    };
    print_row(&format!("Textbook Paillier on `phe` with gmpy2{scaled}"), textbook);

    let methods: [(&str, &dyn Fn() -> ElapsedSeconds); _] = [
        ("Packed Paillier, with a new key and tables", &|| {
            input.time_protocol(count_with_paillier)
        }),
        ("Oblivious transfer, with its base transfers", &|| {
            input.time_protocol(count_with_oblivious_transfer)
        }),
        ("MPyC, with a third party, once connected", &|| input.time_mpyc()),
        ("`run --no-card` on a shared list, from CSV files", &|| {
            input.time_command(program, &["--no-card"])
        }),
        ("`run` on the card, from CSV files", &|| input.time_command(program, &[])),
    ];
    let runs = [(); RUN_COUNT].map(|()| methods.map(|(_, method)| method()));
    for (index, (name, _)) in methods.iter().enumerate() {
        let wall = compute_median(runs.iter().map(|run| run[index].wall).collect());
        print_row(
            name,
            ElapsedSeconds {
                wall,
                cpu: compute_median(runs.iter().map(|run| run[index].cpu).collect()),
            },
        );
    }
}

fn count_with_paillier(session: &mut Circle, local_bits: &[bool]) -> Option<f64> {
    session.frequency(&[0, 1], ROW_COUNT, local_bits, &[0]).unwrap().map(|count| count as f64)
}

/// Requesting the product twice selects the oblivious-transfer path. It is still computed once.
fn count_with_oblivious_transfer(session: &mut Circle, local_bits: &[bool]) -> Option<f64> {
    let sides = [0, 1].map(|party| Side { party, vectors: 1, bits: 1 });
    let get_entries = |_| local_bits.iter().map(|&bit| bit.into()).collect();
    let shares = session
        .scalar_products(ROW_COUNT, &sides, &[vec![0, 0], vec![0, 0]], &get_entries)
        .unwrap();
    session.sum(&shares, &[0]).unwrap().map(|counts| counts[0] as f64)
}

impl FrequencyInput {
    fn generate() -> FrequencyInput {
        let bits = from_fn(|_| Vec::from_iter((0..ROW_COUNT).map(|_| fastrand::bool())));
        let [a, b] = bits.each_ref().map(|bits| {
            let lines = bits.iter().enumerate().map(|(id, bit)| format!("{id},{bit}\n"));
            format!("id,flag\n{}", String::from_iter(lines))
        });
        FrequencyInput {
            bits,
            job: TestJob::new(CONTRACT)
                .with_output("both", "alice", SQL)
                .with_csv("a", a)
                .with_csv("b", b),
        }
    }

    #[track_caller]
    fn assert_count(&self, row_count: usize, count: f64) {
        let [alice, bob] = &self.bits;
        assert_eq!(count, (0..row_count).filter(|&row| alice[row] && bob[row]).count() as f64);
    }

    fn measure_time(&self, count: impl FnOnce() -> f64) -> ElapsedSeconds {
        let started = Instant::now();
        let cpu = get_cpu_seconds();
        let count = count();
        let seconds =
            ElapsedSeconds { wall: started.elapsed().as_secs_f64(), cpu: get_cpu_seconds() - cpu };
        self.assert_count(ROW_COUNT, count);
        seconds
    }

    fn time_protocol(&self, protocol: fn(&mut Circle, &[bool]) -> Option<f64>) -> ElapsedSeconds {
        let run_party = |mut transport: Box<dyn Lines + Send>| {
            let local_bits = &self.bits[usize::from(transport.party())];
            protocol(&mut Circle::new(&mut *transport), local_bits)
        };
        let [alice, bob] = in_process(2).try_into().ok().expect("there are two ends");
        self.measure_time(|| {
            std::thread::scope(|scope| {
                scope.spawn(|| run_party(bob));
                run_party(alice).expect("Alice gets the count")
            })
        })
    }

    fn time_command(&self, program: &str, options: &[&str]) -> ElapsedSeconds {
        self.measure_time(|| {
            let run_output = CommandRun::execute(program, &self.job, options).expect_success();
            run_output.read_table("alice/both.csv").get_number("count")
        })
    }

    fn time_phe(&self, row_count: usize) -> ElapsedSeconds {
        let report = read_python_output(
            self.build_python_command("phe", row_count).spawn().expect(INSTALL_HINT),
        );
        self.assert_count(row_count, report.get_number("count"));
        let [wall, cpu] = ["wall", "cpu"].map(|clock| {
            let get_phase_seconds = |phase| report.get_number(&format!("{phase}_{clock}"));
            get_phase_seconds("fixed")
                + get_phase_seconds("rows") * ROW_COUNT as f64 / row_count as f64
        });
        ElapsedSeconds { wall, cpu }
    }

    fn time_mpyc(&self) -> ElapsedSeconds {
        let listeners: [_; 3] = from_fn(|_| TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = listeners.map(|listener| format!("-P{}", listener.local_addr().unwrap()));
        let spawn_party = |party| {
            let mut command = self.build_python_command("mpyc", ROW_COUNT);
            command.args(&addresses).args([&format!("-I{party}"), "--no-log"]);
            command.spawn().expect(INSTALL_HINT)
        };
        let parties = [0, 1, 2].map(spawn_party).map(read_python_output);
        self.assert_count(ROW_COUNT, parties[0].get_number("count"));
        let cpu = parties.iter().map(|party| party.get_number("whole_cpu")).sum();
        ElapsedSeconds { wall: parties[0].get_number("whole_wall"), cpu }
    }

    fn build_python_command(&self, library: &str, row_count: usize) -> Command {
        let mut command = Command::new(get_repository_root().join("target/tools/bin/python"));
        command.arg(get_repository_root().join("benches/baselines/frequency.py")).arg(library);
        command.args([self.job.get_path("a"), self.job.get_path("b")]).arg(row_count.to_string());
        command.stdout(Stdio::piped());
        command
    }
}

const INSTALL_HINT: &str = "Python needs the packages that `scripts/setup --bench` installs";

fn read_python_output(python: Child) -> TextTable {
    let output = python.wait_with_output().unwrap();
    assert!(output.status.success(), "{INSTALL_HINT}");
    TextTable::from_csv(&String::from_utf8(output.stdout).unwrap())
}

/// Returns the user and system CPU time of this process and its exited children, including QEMU.
fn get_cpu_seconds() -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let after_name = stat.rsplit_once(')').unwrap().1.split_whitespace();
    after_name.skip(11).take(4).map(|text| text.parse::<f64>().unwrap()).sum::<f64>()
        / TICKS_PER_SECOND
}
