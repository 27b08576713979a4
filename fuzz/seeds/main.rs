//! Usage: `seeds DIRECTORY [TARGET…]`. Writes each target's seeds to `DIRECTORY/TARGET`, and prints
//! the target's name.

mod plans;

use std::error::Error;
use std::fs;
use std::path::PathBuf;
use strongroom_fuzz::{TARGETS, find_target};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let corpus = PathBuf::from(arguments.next().ok_or("usage: seeds DIRECTORY [TARGET…]")?);
    let named = arguments.map(|name| find_target(&name)).collect::<Result<Vec<_>, _>>()?;
    let plans = plans::compile_seed_plans();
    for target in if named.is_empty() { TARGETS.iter().collect() } else { named } {
        let directory = corpus.join(target.name);
        fs::create_dir_all(&directory)?;
        for (index, seed) in (target.seeds)(&plans).iter().enumerate() {
            fs::write(directory.join(format!("seed-{index}")), seed)?;
        }
        println!("{}", target.name);
    }
    Ok(())
}
