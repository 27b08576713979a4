//! Generates a bank's records and its loans, in the format of the PKDD'99 data set.

use fastrand::Rng;
use strongroom_protocol::calendar::CivilDate;

const ACCOUNT_COUNT: i32 = 3000;

/// 1993-01-01, in days since 1970.
const FIRST_DAY: i32 = 8401;

/// Each table's name and CSV header.
const TABLES: [(&str, &str); 6] = [
    ("loan", "loan_id;account_id;date;amount;duration;payments;status"),
    ("account", "account_id;date"),
    ("disp", "disp_id;client_id;account_id;type"),
    ("client", "client_id;birth_number"),
    ("card", "disp_id;type;issued"),
    ("trans", "account_id;date;balance"),
];

/// Formats days since 1970 as YYMMDD.
fn format_date(days: i32) -> String {
    let CivilDate { year, month, day } = CivilDate::from_days(days);
    format!("{:02}{month:02}{day:02}", year % 100)
}

/// Returns each table's name and CSV text. Whether a loan defaults depends mostly on the account's
/// balances, which only the bank has.
pub fn generate_tables(seed: u64) -> [(&'static str, String); 6] {
    let mut rng = Rng::with_seed(seed);
    let mut tables = TABLES.map(|(name, header)| (name, format!("{header}\n")));
    let [loans, accounts, dispositions, clients, cards, transactions] =
        tables.each_mut().map(|(_, csv)| csv);
    for account in 1..=ACCOUNT_COUNT {
        let opening_day = FIRST_DAY + rng.i32(0..1450);
        let is_joint = rng.f32() < 0.2;
        let has_low_balance = rng.f32() < 0.15;
        *accounts += &format!("{account};{}\n", format_date(opening_day));

        let owner = 2 * account;
        let holders = [(owner, "OWNER"), (owner + 1, "DISPONENT")];
        for (client, role) in holders.into_iter().take(1 + usize::from(is_joint)) {
            // A birth number is YYMMDD, with 50 added to the month for a woman.
            let month = rng.i32(1..=12) + if rng.bool() { 50 } else { 0 };
            let year = rng.i32(35..78);
            let day = rng.i32(1..=28);
            *clients += &format!("{client};{year}{month:02}{day:02}\n");
            *dispositions += &format!("{client};{client};{account};{role}\n");
        }
        if rng.f32() < 0.2 {
            let card_type = ["junior", "classic", "classic", "gold"][rng.usize(..4)];
            let issue_date = format_date(opening_day + rng.i32(30..600));
            *cards += &format!("{owner};{card_type};{issue_date} 00:00:00\n");
        }
        let has_loan = rng.f32() < 0.25;
        if !has_loan {
            continue;
        }

        let loan_day = opening_day + rng.i32(200..700);
        let months = 12 * rng.i32(1..=5);
        let payment = rng.i32(500..9000);
        let min_balance =
            if has_low_balance { rng.i32(-3000..6000) } else { rng.i32(5000..40_000) };
        for day in (opening_day..loan_day).step_by(6) {
            let balance = min_balance + rng.i32(0..40_000);
            let tenths = rng.i32(0..10);
            *transactions += &format!("{account};{};{balance}.{tenths}0\n", format_date(day));
        }
        let default_probability =
            if has_low_balance { 0.6 } else { 0.04 } * if is_joint { 0.2 } else { 1.0 };
        let status = if rng.f32() < default_probability { "B" } else { "A" };
        let loan = 5000 + account;
        let amount = months * payment;
        let date = format_date(loan_day);
        *loans += &format!("{loan};{account};{date};{amount};{months};{payment}.00;{status}\n");
    }
    tables
}
