//! Outputs with `release = { epsilon = … }`.

mod accuracy;
mod answers;
mod budget;
mod cases;
mod checker;
mod isolation;
mod neighbours;
mod rejections;

use strongroom_protocol::plan::Plan;
use strongroom_protocol::privacy::{NoisyRelease, ReleaseRule};
use strongroom_tests::TestJob;

/// `shop` receives the output. `visits` is its own, and `purchases` is pooled by the other two.
const TABLES: &str = r#"
name = "privacy"
parties = ["shop", "bank", "store"]

[tables.people]
from = ["bank"]
privacy_unit = "id"
columns = { id = "int not null", region = "varchar(5) not null", age = "int", balance = "decimal(9,2) not null", income = "int not null" }
bounds = { age = [0, 100], balance = [-100, 900] }

[tables.purchases]
from = ["bank", "store"]
privacy_unit = "id"
columns = { id = "bigint", day = "int not null", product = "varchar(8) not null", amount = "decimal(7,2) not null" }
bounds = { amount = [0, 100] }

[tables.visits]
from = ["shop"]
columns = { id = "int not null", campaign = "int not null", day = "int not null" }

[tables.regions]
from = ["bank"]
public = true
columns = { region = "varchar(5) not null", country = "varchar(2) not null" }
"#;

/// A job with no data, and one output for `shop`. `release` is the inside of the inline table.
fn create_job(release: &str, sql: &str) -> TestJob {
    TestJob::new(format!(
        "{TABLES}\n[outputs.result]\nto = ['shop']\nrelease = {{ {release} }}\nsql = '''{sql} '''\n"
    ))
}

/// The rows of [`TABLES`], without headers.
#[derive(Clone, Default)]
struct Dataset {
    people: String,
    bank_purchases: String,
    store_purchases: String,
    visits: String,
}

impl Dataset {
    /// Each subject has at most 6 purchases and 4 visits, all within the declared bounds.
    fn generate(subject_count: u32, seed: u64) -> Dataset {
        let mut data = Dataset::default();
        let mut rng = fastrand::Rng::with_seed(seed);
        for id in 0..subject_count {
            if rng.u8(..10) > 0 {
                let region = rng.choice(["north", "south", "east"]).unwrap();
                let age = if rng.u8(..8) == 0 { String::new() } else { rng.u8(18..90).to_string() };
                let balance = f64::from(rng.i32(-10_000..90_000)) / 100.0;
                data.people += &format!("{id},{region},{age},{balance},{}\n", rng.u32(20..1000));
            }
            for index in 0..rng.u32(..=6) {
                let product = rng.choice(["tea", "coffee", "cocoa", "water"]).unwrap();
                let day = 10 * index + rng.u32(..10);
                let amount = f64::from(rng.u16(..10_000)) / 100.0;
                let rows =
                    if rng.bool() { &mut data.bank_purchases } else { &mut data.store_purchases };
                *rows += &format!("{id},{day},{product},{amount}\n");
            }
            for index in 0..rng.u32(..=4) {
                data.visits += &format!("{id},{},{}\n", rng.u8(1..=3), 15 * index + rng.u32(..15));
            }
        }
        data
    }

    /// Each owner's share, as `table@party` and its CSV.
    fn list_files(&self) -> [(&'static str, String); 5] {
        [
            ("people@bank", format!("id,region,age,balance,income\n{}", self.people)),
            ("purchases@bank", format!("id,day,product,amount\n{}", self.bank_purchases)),
            ("purchases@store", format!("id,day,product,amount\n{}", self.store_purchases)),
            ("visits@shop", format!("id,campaign,day\n{}", self.visits)),
            ("regions@bank", "region,country\nnorth,se\nsouth,it\neast,it\nwest,ie\n".into()),
        ]
    }

    fn attach_to(&self, job: TestJob) -> TestJob {
        self.list_files().into_iter().fold(job, |job, (share, csv)| job.with_csv(share, csv))
    }
}

fn get_release(plan: &mut Plan) -> &mut NoisyRelease {
    match &mut plan.outputs[0].release {
        ReleaseRule::Noisy(release) => release,
        other => panic!("expected a noisy output, and got {other:?}"),
    }
}
